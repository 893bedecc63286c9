#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace nybble {

// The rotary coordinates of a sequence's tokens, and the length of its bidirectional prefix. By
// default a token has its index on every axis.
struct RowLayout {
  std::vector<Coordinates> given;  // of the first rows
  Coordinates next{};              // of the row after those
  Coordinates step{1, 1, 1};       // from each later row to the next
  int two_way = 0;                 // length of the prefix with bidirectional attention

  Coordinates at(int row) const;
};

// The layout of a prompt under `rule`. If the prompt lacks the start token, or a blank before that,
// it gets the default, causal layout.
RowLayout blank_filling_layout(const BlankFilling& rule, std::span<const std::int32_t> prompt);

}  // namespace nybble
