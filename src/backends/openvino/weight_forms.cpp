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

bool is_narrow(Type type) { return type == Type::i4 || type == Type::u4; }

// A row's levels, one to a byte.
void copy_levels(const CodedRow& coded, const WeightForm& form, std::span<std::uint8_t> bytes) {
  const float* level = levels(coded.encoding).data();
  const std::uint8_t* codes = coded.codes.data();
  const int columns = coded.columns;
  std::uint8_t* out = bytes.data();
  if (coded.encoding.codes <= Codes::int8) {
    const auto first = static_cast<int>(level[0]);
#pragma omp simd
    for (int k = 0; k < columns; ++k) out[k] = static_cast<std::uint8_t>(codes[k] + first);
  } else {
    for (int k = 0; k < columns; ++k)
      out[k] = static_cast<std::uint8_t>(static_cast<int>(level[codes[k]]));
  }
  std::fill(out + columns, out + form.columns, 0);
}

// The scale and zero point of each group, rounded to f16 where they are not that already. Returns
// a bound on the weights, which the device computes in f16.
float copy_scales(const CodedRow& coded, const WeightForm& form, std::span<std::uint8_t> bytes,
                  std::byte* scales, std::byte* zeros) {
  const Encoding encoding = coded.encoding;
  const bool two_levels = encoding.sub_bits != 0;
  const std::span<const float> level = levels(encoding);
  const float reach = std::max(-std::ranges::min(level), std::ranges::max(level));
  float largest = 0;
  for (int group = 0; group < form.groups(); ++group) {
    const int span = two_levels ? group * form.group / kTwoLevelColumns : group;
    float scale = coded.scales[span];
    if (two_levels) scale *= static_cast<float>(coded.sub_scales[group]);
    float zero = 0;
    if (form.has_zeros()) {
      zero = coded.offsets[span];
      if (encoding.offset == OffsetType::added) {
        const float offset =
            two_levels ? zero * static_cast<float>(coded.sub_offsets[group]) : zero;
        zero = -offset / scale;
        if (std::isnan(zero) || std::fabs(zero) > kMaxHalf) {  // the group is all but constant
          std::ranges::fill(bytes.subspan(group * form.group, form.group), 1);
          scale = offset;
          zero = 0;
        }
      }
      store_unaligned(zeros + 2 * group, to_half(zero));
    }
    store_unaligned(scales + 2 * group, to_half(scale));
    largest =
        std::max(largest, std::fabs(scale) * std::max(std::fabs(reach - zero), std::fabs(zero)));
  }
  return largest;
}

void store_levels(std::span<const std::uint8_t> bytes, Type type, std::byte* out) {
  const std::uint8_t* from = bytes.data();
  if (!is_narrow(type)) {
    std::memcpy(out, from, bytes.size());
    return;
  }
  const std::size_t pairs = bytes.size() / 2;
#pragma omp simd
  for (std::size_t i = 0; i < pairs; ++i) {
    out[i] = static_cast<std::byte>((from[2 * i] & 15) | from[2 * i + 1] << 4);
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
  const std::size_t bits = is_narrow(type) ? 4 : group > 0 ? 8 : type == Type::f16 ? 16 : 32;
  return columns * bits / 8;
}

std::size_t WeightForm::scales_bytes() const { return std::size_t{2} * rows * groups(); }

std::size_t WeightForm::scales_offset() const {
  return round_up<std::size_t>(rows * row_bytes(), 64);
}

std::size_t WeightForm::zeros_offset() const {
  return scales_offset() + round_up<std::size_t>(scales_bytes(), 64);
}

std::size_t WeightForm::bytes() const {
  return (has_zeros() ? zeros_offset() : scales_offset()) + scales_bytes();
}

WeightForm choose_form(const Weight& weight, bool for_npu) {
  const Encoding encoding = weight.encoding();
  if (!is_integer(encoding)) {  // the devices compute in f16
    return {encoding == Encoding::f32 ? Type::f32 : Type::f16, weight.rows(), weight.columns()};
  }
  const auto integers = [&](Type type, int group, bool requantized) {
    return WeightForm{type, weight.rows(), round_up(weight.columns(), group), group, requantized};
  };
  const int whole_row = round_up(weight.columns(), kBlockColumns);
  const int group = encoding.group == kWholeRow ? whole_row : std::min(encoding.group, whole_row);
  const bool narrow = encoding.codes <= Codes::int4;
  const bool offsets = encoding.offset != OffsetType::none;
  const Type type = offsets ? (narrow ? Type::u4 : Type::u8) : (narrow ? Type::i4 : Type::i8);
  const bool suits_npu = !offsets && weight.transform() == nullptr &&
                         (group == whole_row || (narrow && group == kNpuGroup));
  if (!for_npu || suits_npu) return integers(type, group, false);
  return code_bits(encoding.codes) <= 4 ? integers(Type::i4, std::min(kNpuGroup, whole_row), true)
                                        : integers(Type::i8, whole_row, true);
}

void write_weight(const Weight& weight, const WeightForm& form, ThreadPool& pool, std::byte* out) {
  const auto codes = [&](int row) { return out + row * form.row_bytes(); };
  const auto scales = [&](int row) {
    return out + form.scales_offset() + std::size_t{2} * row * form.groups();
  };
  const bool keeps_codes = is_quantized(weight.encoding()) && !form.requantized;
  const PackedMatrix packed = keeps_codes ? weight.pack(pool) : PackedMatrix{};

  const float limit = form.type == Type::f32 ? std::numeric_limits<float>::max() : kMaxHalf;
  std::atomic<float> offender = 0;
  if (keeps_codes && form.group > 0) {
    std::vector coded(pool.threads(), CodedRow(packed.encoding, packed.columns));
    std::vector bytes(pool.threads(), std::vector<std::uint8_t>(form.columns));
    pool.for_ranges(form.rows, kPanelRows, [&](int begin, int end, int thread) {
      for (int row = begin; row < end; ++row) {
        unpack_row(packed, row, coded[thread]);
        copy_levels(coded[thread], form, bytes[thread]);
        std::byte* zeros =
            form.has_zeros() ? scales(row) + (form.zeros_offset() - form.scales_offset()) : nullptr;
        const float largest = copy_scales(coded[thread], form, bytes[thread], scales(row), zeros);
        if (largest > limit) offender = largest;
        store_levels(bytes[thread], form.type, codes(row));
      }
    });
  } else {
    std::vector rows(pool.threads(), std::vector<float>(form.columns));
    pool.for_ranges(form.rows, kPanelRows, [&](int begin, int end, int thread) {
      const std::span<float> values = rows[thread];
      for (int row = begin; row < end; ++row) {
        const std::span<float> own = values.first(weight.columns());
        keeps_codes ? decode_row(packed, row, own) : weight.read_source_row(row, own);
        if (const float largest = largest_magnitude(values);
            std::isnan(largest) || largest > limit) {
          offender = largest;
        } else if (form.group > 0) {
          quantize_row(values, form, codes(row), scales(row));
        } else {
          write_floats(values, weight.encoding(), codes(row));
        }
      }
    });
  }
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
