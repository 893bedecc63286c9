#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "graph/graph.h"

namespace nybble::models {

// What a caller needs to feed an encoder's graph.
struct EncoderTraits {
  int first_position = 0;
  std::vector<float> type_rows;  // each row's Input is the one of its token type
  bool scores = false;           // the output is a classifier's, from a text's first row
};

// What a family makes of a checkpoint.
struct Network {
  Graph decoder;
  int layers = 0;
  int trained_context = 0;
  std::optional<std::int32_t> default_stop_token;  // for a model whose files name none
  std::optional<EncoderTraits> encoder;  // set if `decoder` reads whole texts and has no state
};

}  // namespace nybble::models
