#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <optional>
#include <vector>

#include "base/half.h"
#include "quant/weight.h"
#include "support/random_graph.h"

namespace nybble::testing {

// Every quantized encoding, and those with a choice in other groups too.
inline std::vector<Encoding> quantized_encodings() {
  std::vector<Encoding> encodings;
  int turn = 0;
  for (const Encoding encoding : all_encodings()) {
    if (!is_quantized(encoding)) continue;
    encodings.push_back(encoding);
    const int group = std::array{64, 96, 128, 320, kWholeRow}[turn++ % 5];
    const std::optional<Encoding> other =
        with_group(encoding, group == encoding.group ? 32 : group);
    if (other) encodings.push_back(*other);
  }
  return encodings;
}

// Any codes and scales that a file might hold, which is more than a quantizer ever picks. The
// weights are at most about 1.
inline CodedRow random_codes(RandomSource& random, Encoding encoding, int columns) {
  CodedRow row(encoding, columns);
  const std::span<const float> level = levels(encoding);
  float largest = 0;
  for (const float x : level)
    largest = std::isfinite(x) ? std::max(largest, std::fabs(x)) : largest;
  for (int k = 0; k < columns; ++k) {
    const int code = random.between(0, static_cast<int>(level.size()) - 1);
    row.codes[k] = std::isfinite(level[code]) ? code : 1;
  }
  const int subs = 1 << encoding.sub_bits;
  const auto factor = [&](float range) {
    return static_cast<float>(random.between(-999, 999)) / 999 / range / static_cast<float>(subs);
  };
  for (float& scale : row.scales) {
    scale = factor(largest);
    if (encoding.scale == ScaleType::f16) scale = from_half(to_half(scale));
    if (encoding.scale == ScaleType::power) scale = std::ldexp(1.0F, random.between(-9, -4));
  }
  for (float& offset : row.offsets) {
    offset = encoding.offset == OffsetType::added
                 ? from_half(to_half(factor(1)))
                 : static_cast<float>(random.between(0, static_cast<int>(largest)));
  }
  const int lowest = row.sub_offsets.empty() ? -subs / 2 : 0;
  for (auto* values : {&row.sub_scales, &row.sub_offsets}) {
    for (std::int8_t& sub : *values)
      sub = static_cast<std::int8_t>(lowest + random.between(0, subs - 1));
  }
  return row;
}

// As a file reader gives them.
class ListedRows final : public RowSource {
 public:
  explicit ListedRows(std::vector<CodedRow> rows)
      : RowSource(static_cast<int>(rows.size()), rows[0].columns, rows[0].encoding),
        list_(std::move(rows)) {}

  void read_codes(int row, CodedRow& out) const override { out = list_[row]; }

 private:
  std::vector<CodedRow> list_;
};

inline Weight coded_weight(RandomSource& random, Encoding encoding, int rows, int columns) {
  std::vector<CodedRow> list;
  list.reserve(rows);
  for (int row = 0; row < rows; ++row) list.push_back(random_codes(random, encoding, columns));
  return {"test", std::make_shared<ListedRows>(std::move(list))};
}

}  // namespace nybble::testing
