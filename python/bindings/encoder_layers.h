#pragma once

#include <map>
#include <span>
#include <string>

#include "packed_linear.h"

namespace nybble {

// The unpadded part of one text of a padded batch.
struct TokenRun {
  int first = 0;
  int count = 0;
};

// The layers of a BERT that stays in PyTorch, by the names of its tensors. Nothing is copied or
// kept, so the caller may change the model between calls.
struct EncoderLayers {
  std::string config;  // the text of config.json
  std::map<std::string, PackedLinear> matrices;
  std::map<std::string, TensorView> vectors;

  // `in` and `out` are texts x length x hidden size. As in transformers, padding is computed too,
  // but never attended to.
  void apply(std::span<const float> in, int length, std::span<const TokenRun> texts,
             std::span<float> out, LinearWorkers& workers) const;
};

}  // namespace nybble
