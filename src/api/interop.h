#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "nybble/model.h"

// What the Python package needs to stand in for a PyTorch model. Not part of the public API.
namespace nybble {

// Row-major and contiguous.
struct TensorView {
  std::string type;  // as safetensors names it: "F32", "F16", "BF16"...
  std::vector<std::size_t> shape;
  std::span<const std::byte> bytes;
};

// `config` is the text of config.json. The tensors are not read after this returns, and the model
// has no tokenizer.
Model load_tensors(const std::string& config, const std::map<std::string, TensorView>& tensors,
                   const LoadOptions& options);

// ids x hidden size, rounded as the engine has them: spliced in, they give the ids' own logits.
std::vector<float> read_embeddings(const Model& model, std::span<const TokenId> ids);

// One tile as the model's own processor made it: channel by row by column. In a prompt it gets no
// markers around it.
Image prepared_tile(int width, int height, std::span<const float> planes);

// How many rows such a tile becomes, and those rows.
int count_tile_tokens(const Model& model, const Image& tile);
std::vector<float> encode_tile(const Model& model, const Image& tile);

// The least cache_tokens that hold the recurrent states of a batch which is extended step by step.
int stepping_cache_tokens(const Model& model, int sequences);

}  // namespace nybble
