#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "models/families.h"
#include "models/settings.h"
#include "models/vision/parts.h"

// LLaVA 1.5: an inner layer of CLIP, through a projector. The layout of transformers has a
// text_config. In the original one, Llama's own settings gain some that start with "mm_".
namespace nybble::models {
namespace {

bool is_original(const Config& config) { return config.has("mm_vision_tower"); }

// The key's value, or the first of `known`, which are all that it may be.
std::string read_choice(const Config& config, std::string_view key,
                        const std::vector<std::string>& known) {
  std::string value = config.text(key).value_or(known.front());
  if (std::ranges::find(known, value) != known.end()) return value;
  config.reject(
      key,
      fmt::format("is \"{}\", but Nybble's LLaVA 1.5 has only {}", value, fmt::join(known, ", ")),
      ErrorKind::unsupported);
}

class LlavaTower final : public Tower {
 public:
  LlavaTower(Checkpoint& checkpoint, const TowerOptions& options) {
    const Config& config = checkpoint.config();
    const Config vision = config.section("vision_config");
    read_choice(vision, "model_type", {"clip_vision_model"});
    clip_ = PatchTransformer{.epsilon = 1e-5F, .activation = Activation::gelu_quick}.read(vision);
    read_preparation(config, options.preprocessor);
    const int patches = clip_.patches_per_side() * clip_.patches_per_side();
    const bool patches_only =
        is_original(config)
            ? read_choice(config, "mm_vision_select_feature", {"patch", "cls_patch"}) == "patch"
            : read_choice(config, "vision_feature_select_strategy", {"default", "full"}) != "full";
    most_tokens = patches_only ? patches : patches + 1;
    check_least_tokens(options, most_tokens);

    const std::string prefix = find_prefix(
        checkpoint,
        {"model.vision_tower.vision_model.", "model.vision_tower.",
         "model.vision_tower.vision_tower.vision_model.", "model.vision_tower.vision_tower."},
        "embeddings.class_embedding");
    Checkpoint part = checkpoint.view(vision, {{"", prefix}});
    part.ignore_prefix("post_layernorm.");
    class_embedding_ = part.vector("embeddings.class_embedding", clip_.width);
    positions = part.matrix("embeddings.position_embedding.weight", patches + 1, clip_.width);

    GraphBuilder graph;
    ValueId hidden = clip_.add_embedding(graph, part, /*bias=*/false);
    hidden = graph.add(clip_.norm(part, "pre_layrnorm"), {hidden});
    hidden = pick_rows(graph, clip_.add_layers(graph, part, hidden, used_layers(config)));
    add_projector(graph, checkpoint, hidden, options.text_width);
    stages.push_back({std::move(graph).finish(), patches + 1, most_tokens});
  }

  media::Tiling tiling(media::Size picture) const override {
    media::Tiling tiling =
        media::centre_tile(pads_ ? media::Size{1, 1} : picture, shorter_side_, clip_.image_side);
    if (!pads_) return tiling;
    std::ranges::transform(
        normalization.mean, tiling.square_fill.emplace().begin(),
        [](float mean) { return static_cast<std::uint8_t>(std::clamp(255.0 * mean, 0.0, 255.0)); });
    return tiling;
  }

  std::vector<std::string> markers(const media::Tiling&, int) const override { return markers_; }

  media::Size token_grid(media::Size tile) const override {
    check_square_tile(tile, clip_.image_side);
    return {most_tokens, 1};
  }

  void encode(const media::Planes& tile, Executors executors,
              std::span<float> rows) const override {
    // The class token's row is a patch of zeros.
    std::vector<float> inputs(clip_.input_width());
    const std::span<float> added = std::span(inputs).last(clip_.width);
    positions->read_source_row(0, added);
    std::ranges::transform(added, class_embedding_, added.begin(), std::plus());
    const int side = clip_.patches_per_side();
    inputs.reserve(inputs.size() * stages[0].rows);
    for (int patch = 0; patch < side * side; ++patch) {
      clip_.add_input(inputs, tile, patch % side, patch / side, *positions, patch + 1);
    }
    run_stage(stages[0], *executors[0],
              {.values = inputs, .first_picked = stages[0].rows - most_tokens}, rows);
  }

 private:
  void read_preparation(const Config& config, const Config& preprocessor) {
    normalization = kClipNormalization;
    read_pixel_settings(preprocessor, *this);
    // Older files have a bare number for either size.
    const auto side = [&](const char* key, std::string_view part) {
      const Range<int> range{clip_.image_side, kTileSide.high};
      if (!preprocessor.has(key)) return clip_.image_side;
      if (!preprocessor.object().at(key).is_object())
        return preprocessor.required(key, preprocessor.integer(key, range));
      const Config sizes = preprocessor.section(key);
      return sizes.required(part, sizes.integer(part, range));
    };
    shorter_side_ = side("size", "shortest_edge");
    if (!preprocessor.flag("do_center_crop").value_or(true) ||
        std::max(side("crop_size", "height"), side("crop_size", "width")) != clip_.image_side) {
      preprocessor.reject("crop_size", "must be in force, and be the tower's image_size");
    }
    pads_ = read_choice(config, "image_aspect_ratio", {"square", "pad"}) == "pad" ||
            preprocessor.flag("do_pad").value_or(false);
    if (config.flag("mm_use_im_start_end").value_or(false)) markers_ = {"<im_start>", "<im_end>"};
    has_llava_format = true;
    placeholder = "<image>";
    placeholder_id = config.integer("image_token_index");
    if (!placeholder_id) placeholder_id = config.integer("image_token_id");
  }

  // The settings count hidden states, of which the first is the embedding.
  int used_layers(const Config& config) const {
    const char* key = is_original(config) ? "mm_vision_select_layer" : "vision_feature_layer";
    const std::vector<int> chosen = config.integers(key, {-clip_.layers - 1, clip_.layers});
    if (chosen.size() > 1) config.reject(key, "names several layers", ErrorKind::unsupported);
    const int layer = chosen.empty() ? -2 : chosen.front();
    return layer < 0 ? clip_.layers + 1 + layer : layer;
  }

  static void add_projector(GraphBuilder& graph, Checkpoint& checkpoint, ValueId x, int width) {
    const Config& config = checkpoint.config();
    std::vector<std::string> modules = {"multi_modal_projector.linear_1",
                                        "multi_modal_projector.linear_2"};
    if (is_original(config)) {
      modules = {"mm_projector.0", "mm_projector.2"};
      if (read_choice(config, "mm_projector_type", {"linear", "mlp2x_gelu"}) == "linear") {
        modules = {"mm_projector"};
      }
    }
    const bool bias = config.flag("multimodal_projector_bias").value_or(true);
    const Activate activate{read_activation(config, "projector_hidden_act", Activation::gelu_erf)};
    for (const std::string& module : modules) {
      if (module != modules.front()) x = graph.add(activate, {x});
      x = graph.add(read_linear(checkpoint, "model." + module, width, graph.width(x), bias), {x});
    }
  }

  PatchTransformer clip_;
  std::vector<float> class_embedding_;
  std::vector<std::string> markers_;
  int shorter_side_ = 0;
  bool pads_ = false;
};

}  // namespace

Network llava(Checkpoint& checkpoint) {
  return is_original(checkpoint.config()) ? llama(checkpoint) : build_text_part(checkpoint);
}

std::unique_ptr<Tower> llava_tower(Checkpoint& checkpoint, const TowerOptions& options) {
  return std::make_unique<LlavaTower>(checkpoint, options);
}

}  // namespace nybble::models
