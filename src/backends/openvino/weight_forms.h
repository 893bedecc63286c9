#pragma once

#include <cstddef>
#include <cstdint>

#include "quant/weight.h"

namespace nybble::openvino {

enum class Type : std::uint8_t { i4, i8, f16, f32, i64, u4, u8 };

// How a matrix lies for OpenVINO: row by row, the even column in the low half of a byte. Integers
// are followed, at scales_offset(), by an f16 scale for each group, and unsigned ones then, at
// zeros_offset(), by an f16 zero point: weight = scale (code - zero point).
struct WeightForm {
  Type type = Type::f32;
  int rows = 0;
  int columns = 0;  // padded to whole groups; with zeros, unless there are zero points
  int group = 0;    // columns that share a scale; 0 for floats
  bool requantized = false;

  int groups() const { return group > 0 ? columns / group : 0; }
  bool has_zeros() const { return type == Type::u4 || type == Type::u8; }
  std::size_t row_bytes() const;
  std::size_t scales_bytes() const;
  std::size_t scales_offset() const;
  std::size_t zeros_offset() const;
  std::size_t bytes() const;
};

// The GPU takes our integer codes as they are, in 4 bits or else in 8. The NPU's compiler is
// documented for symmetric int4 in groups of 128 or by row, and for int8 by row.
WeightForm choose_form(const Weight& weight, bool for_npu);

// Fills form.bytes() of `out`. Throws if a weight is not finite or is beyond the form's range.
void write_weight(const Weight& weight, const WeightForm& form, ThreadPool& pool, std::byte* out);

}  // namespace nybble::openvino
