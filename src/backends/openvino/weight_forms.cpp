#include "backends/openvino/weight_forms.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

#include "base/checked.h"
#include "base/half.h"
#include "base/unaligned.h"

namespace nybble::openvino {
namespace {

constexpr int kNpuGroup = 128;

// The same codes and scales, out of their panels. See quant/encoding.h.
void copy_codes(const PackedMatrix& matrix, int row, const WeightForm& form, std::byte* codes,
                std::byte* scales) {
  const int r = row % kPanelRows;
  const std::byte* block = matrix.data + packed_bytes(matrix.encoding, row - r, matrix.columns);
  for (int group = 0; group < form.groups();
       ++group, block += (form.type == Type::i4 ? 288 : 544)) {
    std::memcpy(scales + 2 * group, block + 2 * r, 2);
    for (int word = 0; word < (form.type == Type::i4 ? 4 : 8); ++word, codes += 4) {
      auto bits = load_unaligned<std::uint32_t>(block + 32 + 64 * word + 4 * r);
      if (form.type == Type::i4) {
        const auto gather = [](std::uint32_t spread) {  // the low halves of four bytes
          spread &= 0x0F0F0F0FU;
          spread = (spread | spread >> 4) & 0x00FF00FFU;
          return (spread | spread >> 8) & 0xFFFFU;
        };
        bits = (gather(bits) | gather(bits >> 4) << 16) ^ 0x88888888U;  // code - 8, signed
      }
      store_unaligned(codes, bits);
    }
  }
}

// Not finite if any value is not.
float largest_magnitude(std::span<const float> values) {
  std::int32_t largest = 0;
  for (const float x : values)
    largest = std::max(largest, std::bit_cast<std::int32_t>(x) & ~INT32_MIN);
  return std::bit_cast<float>(largest);
}

float nearest_code(float value, float low, float high) {
  constexpr float kRounder = 0x1.8p23F;
  return std::min(std::max(value, low), high) + kRounder - kRounder;
}

// The extreme weight goes to the code -8, or is clipped a little where that serves the rest better.
float int4_scale(std::span<const float> values) {
  const float largest = largest_magnitude(values);
  if (largest < 1e-20F) return 0;
  const float extreme = std::ranges::find(values, largest) != values.end() ? largest : -largest;
  float best_scale = 0;
  float best_fit = 0;
  for (const float code : {-8.0F, -8.8F, -9.6F}) {
    const float inverse = code / extreme;
    float cross = 0;
    float square = 0;
#pragma omp simd reduction(+ : cross, square)
    for (std::size_t i = 0; i < values.size(); ++i) {
      const float q = nearest_code(values[i] * inverse, -8, 7);
      cross += q * values[i];
      square += q * q;
    }
    if (const float fit = cross * cross / square; fit > best_fit) {  // by least squares
      best_fit = fit;
      best_scale = cross / square;
    }
  }
  return best_scale;
}

void quantize_row(std::span<const float> row, const WeightForm& form, std::byte* codes,
                  std::byte* scales) {
  for (int group = 0; group < form.groups(); ++group) {
    const std::span<const float> values = row.subspan(group * form.group, form.group);
    const std::uint16_t scale =
        to_half(form.type == Type::i4 ? int4_scale(values) : largest_magnitude(values) / 127);
    store_unaligned(scales + 2 * group, scale);
    const float inverse = from_half(scale) != 0 ? 1 / from_half(scale) : 0;
    const auto code = [&](std::size_t i, float low, float high) {
      return static_cast<int>(nearest_code(values[i] * inverse, low, high));
    };
    if (form.type == Type::i4) {
      for (std::size_t i = 0; i < values.size() / 2; ++i) {
        *codes++ = static_cast<std::byte>((code(2 * i, -8, 7) & 15) | code(2 * i + 1, -8, 7) << 4);
      }
    } else {
      for (std::size_t i = 0; i < values.size(); ++i) {
        *codes++ = static_cast<std::byte>(code(i, -127, 127));
      }
    }
  }
}

// Rounds as Weight::pack() would, for the float encodings.
void write_floats(std::span<float> row, Encoding encoding, std::byte* out) {
  if (encoding == Encoding::f32) {
    std::memcpy(out, row.data(), row.size_bytes());
    return;
  }
  if (encoding == Encoding::bf16) {
    for (float& x : row) x = from_bfloat(to_bfloat(x));
  }
  for (std::size_t i = 0; i < row.size(); ++i) store_unaligned(out + 2 * i, to_half(row[i]));
}

}  // namespace

std::size_t WeightForm::row_bytes() const {
  const std::size_t bits = type == Type::i4    ? 4
                           : type == Type::i8  ? 8
                           : type == Type::f16 ? 16
                                               : 32;
  return columns * bits / 8;
}

std::size_t WeightForm::scales_offset() const {
  return round_up<std::size_t>(rows * row_bytes(), 64);
}

std::size_t WeightForm::bytes() const { return scales_offset() + std::size_t{2} * rows * groups(); }

WeightForm choose_form(const Weight& weight, bool for_npu) {
  const auto integers = [&](Type type, int group) {
    return WeightForm{type, weight.rows(), round_up(weight.columns(), group), group, for_npu};
  };
  const int whole_row = round_up(weight.columns(), kBlockColumns);
  if (weight.encoding() == Encoding::sym_int4)
    return integers(Type::i4, for_npu ? std::min(kNpuGroup, whole_row) : kBlockColumns);
  if (weight.encoding() == Encoding::sym_int8)
    return integers(Type::i8, for_npu ? whole_row : kBlockColumns);
  if (weight.encoding() != Encoding::f32) return {Type::f16, weight.rows(), weight.columns()};
  return {Type::f32, weight.rows(), weight.columns()};
}

void write_weight(const Weight& weight, const WeightForm& form, ThreadPool& pool, std::byte* out) {
  const auto codes = [&](int row) { return out + row * form.row_bytes(); };
  const auto scales = [&](int row) {
    return out + form.scales_offset() + std::size_t{2} * row * form.groups();
  };
  if (form.group > 0 && !form.requantized) {
    const PackedMatrix packed = weight.pack(pool);
    pool.for_ranges(form.rows, kPanelRows, [&](int begin, int end, int /*thread*/) {
      for (int row = begin; row < end; ++row)
        copy_codes(packed, row, form, codes(row), scales(row));
    });
    return;
  }

  const float limit = form.type == Type::f32 ? std::numeric_limits<float>::max() : kMaxHalf;
  std::atomic<float> offender = 0;
  std::vector<std::vector<float>> rows(pool.threads(), std::vector<float>(form.columns));
  pool.for_ranges(form.rows, kPanelRows, [&](int begin, int end, int thread) {
    const std::span<float> values = rows[thread];
    for (int row = begin; row < end; ++row) {
      weight.read_source_row(row, values.first(weight.columns()));
      if (const float largest = largest_magnitude(values); std::isnan(largest) || largest > limit) {
        offender = largest;
      } else if (form.group > 0) {
        quantize_row(values, form, codes(row), scales(row));
      } else {
        write_floats(values, weight.encoding(), codes(row));
      }
    }
  });
  const float bad = offender;
  if (!std::isfinite(bad)) {
    fail(ErrorKind::bad_file, "tensor {} holds a value that is not finite; the file is damaged",
         weight.name());
  }
  if (bad != 0) {
    fail(ErrorKind::device, "tensor {} holds {}, which is beyond the device's f16; use the CPU",
         weight.name(), bad);
  }
}

}  // namespace nybble::openvino
