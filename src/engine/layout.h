#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace nybble {

// Where the rows of a sequence lie on the rotary axes, and which of them see ahead. By default each
// has its index on every axis.
struct RowLayout {
  std::vector<Coordinates> given;  // of the first rows
  Coordinates next{};              // of the row after those
  Coordinates step{1, 1, 1};       // from each later row to the next
  int two_way = 0;                 // the first so many rows all see one another

  Coordinates at(int row) const;
};

// A prompt that lacks the start token, or a blank before it, is read from left to right.
RowLayout blank_filling_layout(const BlankFilling& rule, std::span<const std::int32_t> prompt);

}  // namespace nybble
