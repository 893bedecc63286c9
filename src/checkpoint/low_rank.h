#pragma once

#include <string_view>
#include <vector>

#include "quant/row_source.h"

// An adapter's change to a matrix, as the product of two thin ones.
namespace nybble {

// Among a checkpoint's tensors, these follow the name of the matrix that they change.
inline constexpr std::string_view kDownSuffix = ".lora_A";
inline constexpr std::string_view kUpSuffix = ".lora_B";

struct Change {
  SharedRows up;    // [rows, rank], with the adapter's scale in it
  SharedRows down;  // [rank, columns]
};

// Their sum, which has all their ranks together.
Change add_changes(const std::vector<Change>& changes);

// base + up down, in f32. Reading it costs `rank` multiplications for each weight.
SharedRows changed_rows(SharedRows base, Change change);

}  // namespace nybble
