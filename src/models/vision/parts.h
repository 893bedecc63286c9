#pragma once

#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "models/blocks.h"
#include "models/network.h"
#include "models/vision/tower.h"

// What vision families are put together from.
namespace nybble::models {

inline constexpr Range<int> kPatchSide{1, 256};
inline constexpr Range<int> kTileSide{1, 8192};
inline constexpr Range<int> kMergeSide{1, 16};

// The first of `prefixes` under which the checkpoint has `tensor`; the first if none does.
std::string find_prefix(const Checkpoint& checkpoint, std::initializer_list<const char*> prefixes,
                        const std::string& tensor);

// The decoder under Llama's names, with text_config as its settings if there is such a section.
Checkpoint text_part(const Checkpoint& checkpoint);

// The decoder of whichever family the text part names; Llama's if it names none.
Network build_text_part(Checkpoint& checkpoint);

// Overrides the tower's resampling filter and normalization with the preprocessor's. Refuses a
// preprocessor that does not resize.
void read_pixel_settings(const Config& preprocessor, Tower& tower,
                         std::string_view mean_key = "image_mean",
                         std::string_view deviation_key = "image_std");

inline constexpr media::Normalization kClipNormalization{
    .mean = {0.48145466F, 0.4578275F, 0.40821073F},
    .deviation = {0.26862954F, 0.26130258F, 0.27577711F}};
inline constexpr media::Normalization kSiglipNormalization{.mean = {0.5, 0.5, 0.5},
                                                           .deviation = {0.5, 0.5, 0.5}};

// Throws if the options allow an image fewer tokens than the tower's least.
void check_least_tokens(const TowerOptions& options, int least);

// Throws unless the tile is a square of that side.
void check_square_tile(media::Size tile, int side);

// Throws, naming the key, unless the heads divide the width.
MutualAttention read_heads(const Config& config, std::string_view key, int fallback, int width);

// A layer of a vision transformer: each branch is normed first, and joins the residual.
struct VisionLayer {
  Norm attention_norm;
  std::vector<Linear> query_key_value;
  std::optional<Rotary> rotary;
  MutualAttention attention;
  Linear output;
  Norm feed_forward_norm;
  FeedForward feed_forward;
};

ValueId add_vision_layer(GraphBuilder& graph, ValueId hidden, VisionLayer layer);

// The transformer of CLIP and of SigLIP, which have the same tensors.
struct PatchTransformer {
  int width = 768;
  int inner = 3072;
  int layers = 12;
  int heads = 12;
  int image_side = 224;
  int patch = 32;
  float epsilon = 1e-6F;
  Activation activation = Activation::gelu_tanh;

  // A copy in which the settings of a vision_config override these.
  PatchTransformer read(const Config& config) const;

  int patches_per_side() const { return image_side / patch; }
  int patch_values() const { return 3 * patch * patch; }
  int input_width() const { return patch_values() + width; }

  // `part` is a view whose names start below "vision_model.". An input row holds a patch's pixels,
  // then what is added to its embedding.
  ValueId add_embedding(GraphBuilder& graph, Checkpoint& part, bool bias) const;

  // The first `used` layers. The rest are never read.
  ValueId add_layers(GraphBuilder& graph, Checkpoint& part, ValueId hidden, int used) const;

  Norm norm(Checkpoint& part, const std::string& module) const;

  // Adds a whole SigLIP encoder, as the tower's first stage and its position embeddings.
  void add_siglip(Tower& tower, Checkpoint& part, int used_layers, int most_patches) const;

  // Appends the input row of one patch: its pixels, then row `position` of `table`.
  void add_input(std::vector<float>& inputs, const media::Planes& tile, int column, int row,
                 const Weight& table, int position) const;
};

}  // namespace nybble::models
