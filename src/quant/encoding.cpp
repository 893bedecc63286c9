#include "quant/encoding.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>

#include "base/checked.h"
#include "base/half.h"
#include "quant/codebooks.h"

namespace nybble {
namespace {

struct Named {
  std::string_view name;
  Encoding encoding;
};

constexpr auto kNamed = std::to_array<Named>({
    {"sym_int4", Encoding::sym_int4},
    {"asym_int4", Encoding::asym_int4},
    {"sym_int5", Encoding::sym_int5},
    {"asym_int5", Encoding::asym_int5},
    {"sym_int6", Encoding::sym_int6},
    {"sym_int8", Encoding::sym_int8},
    {"zero_int4", Encoding::zero_int4},
    {"zero_int8", Encoding::zero_int8},
    {"zero_int4_f32", Encoding::zero_int4_f32},
    {"zero_int8_f32", Encoding::zero_int8_f32},
    {"q2_k", Encoding::q2_k},
    {"q3_k", Encoding::q3_k},
    {"q4_k", Encoding::q4_k},
    {"q5_k", Encoding::q5_k},
    {"q6_k", Encoding::q6_k},
    {"iq4_nl", Encoding::iq4_nl},
    {"iq4_xs", Encoding::iq4_xs},
    {"mxfp4", Encoding::mxfp4},
    {"nf3", Encoding::nf3},
    {"nf4", Encoding::nf4},
    {"fp4", Encoding::fp4},
    {"fp6", Encoding::fp6},
    {"fp8_e4m3", Encoding::fp8_e4m3},
    {"fp8_e5m2", Encoding::fp8_e5m2},
    {"fp16", Encoding::fp16},
    {"bf16", Encoding::bf16},
    {"f32", Encoding::f32},
});

constexpr int kLargestGroup = 1 << 24;

template <std::size_t kCount, typename Make>
constexpr std::array<float, kCount> tabulate(Make make) {
  std::array<float, kCount> table{};
  for (std::size_t code = 0; code < kCount; ++code) {
    table[code] = static_cast<float>(make(static_cast<int>(code)));
  }
  return table;
}

constexpr auto kNf3 = tabulate<8>([](int code) { return kNf3Levels[code]; });
constexpr auto kNf4 = tabulate<16>([](int code) { return kNf4Levels[code]; });
constexpr auto kIq4 = tabulate<16>([](int code) { return kIq4Levels[code]; });
constexpr auto kE2m1 = tabulate<16>([](int code) { return kE2m1Levels[code]; });
constexpr auto kE2m3 = tabulate<64>([](int code) {
  const int magnitude = (code & 16) != 0 ? kE2m3UpperLevels[code & 15] : code & 15;
  return code < 32 ? magnitude : -magnitude;
});
constexpr auto kWholeNumbers = tabulate<384>([](int index) { return index - 128; });

float from_e4m3(int code) {
  if ((code & 127) == 127) return std::numeric_limits<float>::quiet_NaN();
  return 256 * from_half(static_cast<std::uint16_t>((code & 128) << 8 | (code & 127) << 7));
}

float from_e5m2(int code) { return from_half(static_cast<std::uint16_t>(code << 8)); }

}  // namespace

std::optional<Encoding> with_group(Encoding encoding, int group) {
  if (!is_quantized(encoding) || encoding.sub_bits != 0) return std::nullopt;
  if (group < 0 || group > kLargestGroup || group % kBlockColumns != 0) return std::nullopt;
  encoding.group = group;
  return encoding;
}

int code_bits(Codes codes) {
  // In the order of Codes.
  static constexpr std::array kBits = {2,  3,  4, 5, 6, 8,  // evenly spaced
                                       3,  4,  4, 4, 6,     // codebooks
                                       8,  8,               // 8-bit floats
                                       16, 16, 32};
  static_assert(kBits.size() == static_cast<std::size_t>(Codes::f32) + 1);
  return kBits[static_cast<std::size_t>(codes)];
}

std::span<const float> levels(Encoding encoding) {
  static const auto kE4m3 = tabulate<256>(from_e4m3);
  static const auto kE5m2 = tabulate<256>(from_e5m2);
  switch (encoding.codes) {
    case Codes::nf3:
      return kNf3;
    case Codes::nf4:
      return kNf4;
    case Codes::iq4:
      return kIq4;
    case Codes::e2m1:
      return kE2m1;
    case Codes::e2m3:
      return kE2m3;
    case Codes::e4m3:
      return kE4m3;
    case Codes::e5m2:
      return kE5m2;
    default:
      break;
  }
  if (!is_quantized(encoding)) return {};
  const std::size_t count = std::size_t{1} << code_bits(encoding.codes);
  const std::size_t negatives = encoding.offset == OffsetType::none ? count / 2 : 0;
  return std::span(kWholeNumbers).subspan(128 - negatives, count);
}

PanelLayout panel_layout(Encoding encoding, int columns) {
  constexpr std::array<std::size_t, 4> kScaleBytes = {0, 2, 4, 1};
  constexpr std::array<std::size_t, 3> kOffsetBytes = {0, 2, 1};
  PanelLayout layout{.blocks = divide_up(columns, kBlockColumns), .span_groups = 1};
  if (encoding.sub_bits != 0) {
    layout.span_blocks = kTwoLevelColumns / kBlockColumns;
    layout.span_groups = kTwoLevelColumns / encoding.group;
  } else {
    layout.span_blocks =
        encoding.group == kWholeRow ? std::max(1, layout.blocks) : encoding.group / kBlockColumns;
  }
  layout.spans = divide_up(layout.blocks, layout.span_blocks);
  const std::size_t subs = layout.span_groups * (encoding.offset == OffsetType::none ? 1UL : 2UL);
  layout.offsets_at = kPanelRows * kScaleBytes[static_cast<std::size_t>(encoding.scale)];
  layout.subs_at =
      layout.offsets_at + kPanelRows * kOffsetBytes[static_cast<std::size_t>(encoding.offset)];
  layout.header_bytes = layout.subs_at + kPanelRows * subs * encoding.sub_bits / 8;
  layout.block_bytes = std::size_t{kPanelRows} * kBlockColumns / 8 * code_bits(encoding.codes);
  layout.span_bytes = layout.header_bytes + layout.span_blocks * layout.block_bytes;
  layout.panel_bytes = layout.spans * layout.header_bytes + layout.blocks * layout.block_bytes;
  return layout;
}

std::size_t packed_bytes(Encoding encoding, int rows, int columns) {
  return divide_up<std::size_t>(rows, kPanelRows) * panel_layout(encoding, columns).panel_bytes;
}

double bits_per_weight(Encoding encoding) {
  constexpr int kWide = 4096;
  return 8.0 * static_cast<double>(packed_bytes(encoding, kPanelRows, kWide)) / kPanelRows / kWide;
}

std::span<const Encoding> all_encodings() {
  static constexpr auto kAll = [] {
    std::array<Encoding, kNamed.size()> all;
    std::ranges::transform(kNamed, all.begin(), &Named::encoding);
    return all;
  }();
  return kAll;
}

std::string encoding_name(Encoding encoding) {
  for (const auto& [name, named] : kNamed) {
    if (named == encoding) return std::string(name);
    if (with_group(named, encoding.group) != encoding) continue;
    return encoding.group == kWholeRow ? fmt::format("{}_row", name)
                                       : fmt::format("{}_g{}", name, encoding.group);
  }
  fail(ErrorKind::invalid_argument, "an encoding was made that has no name and no kernels");
}

std::optional<Encoding> find_encoding(std::string_view name) {
  for (const auto& [stem, encoding] : kNamed) {
    if (!name.starts_with(stem)) continue;
    const std::string_view rest = name.substr(stem.size());
    if (rest.empty()) return encoding;
    if (rest == "_row") return with_group(encoding, kWholeRow);
    if (!rest.starts_with("_g")) continue;
    int group = 0;
    const auto [end, error] = std::from_chars(rest.data() + 2, rest.data() + rest.size(), group);
    if (error == std::errc{} && end == rest.data() + rest.size() && group > 0) {
      return with_group(encoding, group);
    }
  }
  return std::nullopt;
}

}  // namespace nybble
