#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "quant/encoding.h"

namespace nybble {

// One row of a quantized matrix with nothing packed: what file readers, calibration and other back
// ends exchange with the run-time layout. Every member is sized at construction, and zero.
struct CodedRow {
  CodedRow(Encoding row_encoding, int row_columns);

  Encoding encoding;
  int columns;
  // Indices into levels(encoding), so a signed byte v of sym_int8 is v + 128. Padded to whole
  // blocks; what lies past `columns` does not matter.
  std::vector<std::uint8_t> codes;
  // One for each span. Packing rounds them to the encoding's types.
  std::vector<float> scales;
  std::vector<float> offsets;  // added, so GGUF's `dmin` goes in negated; or zero points
  // With two levels, one for each group, padded to whole spans.
  std::vector<std::int8_t> sub_scales;
  std::vector<std::int8_t> sub_offsets;
};

// Writes row `row` of the matrix at `data`, and no byte of another row. False if a scale, an offset
// or a level is not finite.
bool pack_row(const CodedRow& coded, int row, std::byte* data);

// `out` was made for the matrix's encoding and columns.
void unpack_row(const PackedMatrix& matrix, int row, CodedRow& out);

// `out` has coded.columns elements.
void decode_row(const CodedRow& coded, std::span<float> out);

}  // namespace nybble
