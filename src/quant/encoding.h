#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace nybble {

// What a code stands for; levels() lists the values.
enum class Codes : std::uint8_t {
  // Evenly spaced.
  int2,
  int3,
  int4,
  int5,
  int6,
  int8,
  // Codebooks of whole numbers that fit a byte, so they too multiply as integers.
  nf3,
  nf4,
  iq4,
  e2m1,
  e2m3,
  // 8-bit floats.
  e4m3,
  e5m2,
  // No codes and no scales: the weights themselves.
  fp16,
  bf16,
  f32
};

enum class ScaleType : std::uint8_t {
  none,
  f16,
  f32,
  power  // a byte e, for 2^(e - 128)
};

enum class OffsetType : std::uint8_t {
  none,       // weight = scale level
  added,      // weight = scale level + offset, an f16
  zero_point  // weight = scale (level - offset), a byte
};

// How a matrix lies in memory at run time, and in a saved model. docs/reference/saved-format.md has
// the bytes.
//
// Rows are outputs and columns are inputs. A matrix is cut into panels of 16 rows, and a panel into
// blocks of 32 columns; both are padded with zeros. Each 32-bit lane of a vector load belongs to
// one output, so no kernel sums across lanes. A panel is a series of spans, each a header of scales
// and then the blocks that they apply to; the last span may have fewer blocks.
//
// With one level of scales, a span is a group. With two, it is 256 columns, and each of its groups
// has small whole numbers that multiply the span's scale and offset:
//   weight = (scale sub_scale) level + offset sub_offset
//
// Only the named encodings exist, and what with_group() makes of them.
struct Encoding {
  Codes codes = Codes::f32;
  ScaleType scale = ScaleType::none;
  OffsetType offset = OffsetType::none;
  std::uint8_t sub_bits = 0;  // 0 with one level. Sub-scales are signed if there is no offset.
  int group = 32;             // columns that share a scale, or kWholeRow

  friend constexpr bool operator==(const Encoding&, const Encoding&) = default;

  // GGUF's Q4_0, Q4_1, Q5_0, Q5_1 and Q8_0.
  static const Encoding sym_int4, asym_int4, sym_int5, asym_int5, sym_int8;
  // Smaller and simpler than q6_k, for output heads.
  static const Encoding sym_int6;
  // GPTQ and AWQ, with f16 or f32 scales.
  static const Encoding zero_int4, zero_int8, zero_int4_f32, zero_int8_f32;
  // As in GGUF.
  static const Encoding q2_k, q3_k, q4_k, q5_k, q6_k, iq4_nl, iq4_xs, mxfp4;
  static const Encoding nf3, nf4, fp4, fp6, fp8_e4m3, fp8_e5m2;
  static const Encoding fp16, bf16, f32;
};

inline constexpr int kPanelRows = 16;
inline constexpr int kBlockColumns = 32;
inline constexpr int kTwoLevelColumns = 256;
inline constexpr int kWholeRow = 0;

// clang-format off
inline constexpr Encoding
    Encoding::sym_int4{Codes::int4, ScaleType::f16},
    Encoding::asym_int4{Codes::int4, ScaleType::f16, OffsetType::added},
    Encoding::sym_int5{Codes::int5, ScaleType::f16},
    Encoding::asym_int5{Codes::int5, ScaleType::f16, OffsetType::added},
    Encoding::sym_int6{Codes::int6, ScaleType::f16},
    Encoding::sym_int8{Codes::int8, ScaleType::f16},
    Encoding::zero_int4{Codes::int4, ScaleType::f16, OffsetType::zero_point},
    Encoding::zero_int8{Codes::int8, ScaleType::f16, OffsetType::zero_point},
    Encoding::zero_int4_f32{Codes::int4, ScaleType::f32, OffsetType::zero_point},
    Encoding::zero_int8_f32{Codes::int8, ScaleType::f32, OffsetType::zero_point},
    Encoding::q2_k{Codes::int2, ScaleType::f16, OffsetType::added, 4, 16},
    Encoding::q3_k{Codes::int3, ScaleType::f16, OffsetType::none, 6, 16},
    Encoding::q4_k{Codes::int4, ScaleType::f16, OffsetType::added, 6},
    Encoding::q5_k{Codes::int5, ScaleType::f16, OffsetType::added, 6},
    Encoding::q6_k{Codes::int6, ScaleType::f16, OffsetType::none, 8, 16},
    Encoding::iq4_nl{Codes::iq4, ScaleType::f16},
    Encoding::iq4_xs{Codes::iq4, ScaleType::f16, OffsetType::none, 8},
    Encoding::mxfp4{Codes::e2m1, ScaleType::power},
    Encoding::nf3{Codes::nf3, ScaleType::f16},
    Encoding::nf4{Codes::nf4, ScaleType::f16},
    Encoding::fp4{Codes::e2m1, ScaleType::f16},
    Encoding::fp6{Codes::e2m3, ScaleType::f16},
    Encoding::fp8_e4m3{Codes::e4m3, ScaleType::f32, OffsetType::none, 0, kWholeRow},
    Encoding::fp8_e5m2{Codes::e5m2, ScaleType::f32, OffsetType::none, 0, kWholeRow},
    Encoding::fp16{Codes::fp16},
    Encoding::bf16{Codes::bf16},
    Encoding::f32{Codes::f32};
// clang-format on

// Has codes and scales.
constexpr bool is_quantized(Encoding encoding) { return encoding.codes < Codes::fp16; }
// The CPU multiplies it in integers, by activations rounded to 8 bits.
constexpr bool is_integer(Encoding encoding) { return encoding.codes < Codes::e4m3; }

// The same with groups of a multiple of 32 columns, or kWholeRow. Empty for any other size, and for
// floats and two levels of scales, which have no choice.
std::optional<Encoding> with_group(Encoding encoding, int group);

int code_bits(Codes codes);

// The value of each code. Evenly spaced ones are the code itself where there is an offset, and else
// the code less 2^(bits - 1). iq4 and e2m1 are GGUF's tables, so e2m1 is doubled. Some 8-bit floats
// are not finite. Empty for plain floats.
std::span<const float> levels(Encoding encoding);

struct PanelLayout {
  int blocks = 0;
  int span_blocks = 0;
  int spans = 0;
  int span_groups = 0;
  // A header is 16 scales, then 16 offsets, then the sub-scales and sub-offsets.
  std::size_t offsets_at = 0;
  std::size_t subs_at = 0;
  std::size_t header_bytes = 0;
  std::size_t block_bytes = 0;
  std::size_t span_bytes = 0;
  std::size_t panel_bytes = 0;
};

PanelLayout panel_layout(Encoding encoding, int columns);

std::size_t packed_bytes(Encoding encoding, int rows, int columns);

// With its scales, in a wide matrix.
double bits_per_weight(Encoding encoding);

// The named ones.
std::span<const Encoding> all_encodings();
// Another group size than the named one's adds to the name: "sym_int4_g128", "sym_int4_row".
std::string encoding_name(Encoding encoding);
std::optional<Encoding> find_encoding(std::string_view name);

struct InputTransform;
using SharedTransform = std::shared_ptr<const InputTransform>;

// A view of packed_bytes(encoding, rows, columns) bytes, at any alignment; 64 is fastest.
struct PackedMatrix {
  Encoding encoding = Encoding::f32;
  int rows = 0;
  int columns = 0;
  const std::byte* data = nullptr;
  SharedTransform transform;  // of the codes, if any; only integer encodings have one
};

// The decoder that defines each encoding. It undoes the transform. `out` has matrix.columns
// elements. Does not allocate, but for a transform with an order.
void decode_row(const PackedMatrix& matrix, int row, std::span<float> out);

}  // namespace nybble
