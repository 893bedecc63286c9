#include "rounding/calibration/rounding.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/checked.h"
#include "base/throwing_loop.h"
#include "quant/coded_row.h"
#include "quant/pack.h"
#include "quant/quantize.h"

namespace nybble::calibration {
namespace {

constexpr int kSlabRows = 1024;    // held as floats at a time
constexpr int kTileColumns = 128;  // errors travel between tiles in one product

using Lanes = std::array<float, kPanelRows>;  // a column of a panel

// The nearest code to a level. Levels are whole numbers, so it changes only at multiples of a half.
class NearestCode {
 public:
  explicit NearestCode(Encoding encoding) : levels_(levels(encoding)) {
    const auto [lowest, highest] = std::ranges::minmax(levels_);
    lowest_ = lowest;
    for (int step = 0; step <= static_cast<int>(2 * (highest - lowest)); ++step) {
      const float middle = lowest + static_cast<float>(2 * step + 1) / 4;
      const auto distance = [&](float level) { return std::fabs(level - middle); };
      codes_.push_back(static_cast<std::uint8_t>(std::ranges::min_element(levels_, {}, distance) -
                                                 levels_.begin()));
    }
  }

  std::uint8_t operator()(float level) const {
    const float step = std::min(2 * (level - lowest_), static_cast<float>(codes_.size() - 1));
    return codes_[step > 0 ? static_cast<std::size_t>(step) : 0];
  }
  float level(std::uint8_t code) const { return levels_[code]; }
  std::uint8_t lowest() const { return codes_.front(); }
  std::uint8_t highest() const { return codes_.back(); }

 private:
  std::span<const float> levels_;
  float lowest_ = 0;
  std::vector<std::uint8_t> codes_;
};

// What is the same for all the rows of a matrix.
struct Rounding {
  Encoding encoding;
  View factor;
  NearestCode nearest{encoding};
  PanelLayout layout = panel_layout(encoding, factor.columns);
  int span_columns = layout.span_blocks * kBlockColumns;
  PanelQuantizer quantize_panel = panel_quantizer(preferred_isa());
};

// Up to 16 rows of one tile, each in a lane.
class PanelRounder {
 public:
  // `weights` become their errors. `feedback` is what the later tiles' errors add to e L.
  PanelRounder(const Rounding& rounding, const View& weights, const View& feedback, int first,
               std::span<CodedRow> coded)
      : rounding_(rounding),
        factor_(rounding.factor.part(first, weights.columns, first, weights.columns)),
        out_(weights),
        first_(first),
        coded_(coded),
        weights_(lanes_of(weights)),
        feedback_(lanes_of(feedback)),
        steps_(weights.columns),
        offsets_(weights.columns) {}

  void run() {
    for (int end = out_.columns; end > 0;) {
      const int begin = (end - 1) / rounding_.span_columns * rounding_.span_columns;
      choose_grids(begin, end);
      for (; end > begin; --end) round_column(end - 1);
    }
  }

 private:
  static std::vector<Lanes> lanes_of(const View& view) {
    std::vector<Lanes> lanes(view.columns);
    for (int r = 0; r < view.rows; ++r) {
      for (int column = 0; column < view.columns; ++column) lanes[column][r] = view[r][column];
    }
    return lanes;
  }

  // Adds the error of `column` to the feedback of those from `begin` up to it, which is `sums`.
  void feed(const Lanes errors, int column, int begin, Lanes* sums) const {
    for (const float share : factor_[column].subspan(begin, column - begin)) {
      float* sum = (sums++)->data();
#pragma omp simd
      for (int r = 0; r < kPanelRows; ++r) sum[r] += share * errors[r];
    }
  }

  // The values that would cancel the feedback of a span, if they needed no rounding.
  std::vector<Lanes> ideal_weights(int begin, int end) const {
    std::vector<Lanes> ideal(feedback_.begin() + begin, feedback_.begin() + end);
    for (int column = end - 1; column >= begin; --column) {
      Lanes& values = ideal[column - begin];
      Lanes errors;
      for (int r = 0; r < kPanelRows; ++r) {
        errors[r] = -values[r] / factor_[column][column];
        values[r] = weights_[column][r] - errors[r];
      }
      feed(errors, column, begin, ideal.data());
    }
    return ideal;
  }

  // The encoding's own quantizer picks a span's scales.
  void choose_grids(int begin, int end) {
    const int count = end - begin;
    const std::vector<Lanes> ideal = ideal_weights(begin, end);
    std::vector<std::byte> panel(packed_bytes(rounding_.encoding, kPanelRows, count));
    rounding_.quantize_panel({.rows = kPanelRows,
                              .columns = count,
                              .data = std::as_bytes(std::span(ideal)).data(),
                              .row_stride = 1,
                              .column_stride = kPanelRows},
                             rounding_.encoding, nullptr, panel.data());
    CodedRow span(rounding_.encoding, count);
    std::vector<float> low(count);
    std::vector<float> high(count);
    const NearestCode& nearest = rounding_.nearest;
    const float lowest = nearest.level(nearest.lowest());
    const float range = nearest.level(nearest.highest()) - lowest;
    for (int r = 0; r < out_.rows; ++r) {
      unpack_row({rounding_.encoding, kPanelRows, count, panel.data()}, r, span);
      keep_scales(span, (first_ + begin) / rounding_.span_columns, coded_[r]);
      // Whatever the encoding, a weight is its column's step times its level, plus an offset.
      std::ranges::fill(span.codes, nearest.lowest());
      decode_row(span, low);
      std::ranges::fill(span.codes, nearest.highest());
      decode_row(span, high);
      for (int i = 0; i < count; ++i) {
        steps_[begin + i][r] = (high[i] - low[i]) / range;
        offsets_[begin + i][r] = low[i] - steps_[begin + i][r] * lowest;
      }
    }
  }

  static void keep_scales(const CodedRow& span, std::ptrdiff_t index, CodedRow& row) {
    const auto keep = [&](const auto& from, auto& to) {
      std::ranges::copy(from, to.begin() + index * std::ssize(from));
    };
    keep(span.scales, row.scales);
    keep(span.offsets, row.offsets);
    keep(span.sub_scales, row.sub_scales);
    keep(span.sub_offsets, row.sub_offsets);
  }

  void round_column(int column) {
    const float inverse = 1 / factor_[column][column];
    Lanes errors{};
    for (int r = 0; r < out_.rows; ++r) {
      const float weight = weights_[column][r];
      const float step = steps_[column][r];
      const float wanted = weight + feedback_[column][r] * inverse - offsets_[column][r];
      const std::uint8_t code = rounding_.nearest(step != 0 ? wanted / step : 0);
      coded_[r].codes[first_ + column] = code;
      errors[r] = weight - (step * rounding_.nearest.level(code) + offsets_[column][r]);
      out_[r][column] = errors[r];
    }
    feed(errors, column, 0, feedback_.data());
  }

  const Rounding& rounding_;
  View factor_;  // the tile's own square
  View out_;
  int first_;
  std::span<CodedRow> coded_;
  std::vector<Lanes> weights_;
  std::vector<Lanes> feedback_;
  std::vector<Lanes> steps_;
  std::vector<Lanes> offsets_;
};

void round_slab(const Rounding& rounding, const View& weights, std::span<CodedRow> coded,
                ThreadPool& pool) {
  const int tile = round_up(kTileColumns, rounding.span_columns);
  const Matrix sums(weights.rows, tile, Matrix::Rows::padded);
  for (int end = weights.columns; end > 0;) {
    const int first = (end - 1) / tile * tile;
    const int count = end - first;
    const int done = weights.columns - end;
    const View feedback = sums.part(0, weights.rows, 0, count);
    std::fill_n(sums.data, sums.rows * sums.stride, 0.0F);
    if (done > 0) {
      multiply_add(weights.part(0, weights.rows, end, done),
                   rounding.factor.part(end, done, first, count), feedback, pool);
    }
    for_each_throwing(pool, divide_up(weights.rows, kPanelRows), [&](int panel, int /*thread*/) {
      const int row = panel * kPanelRows;
      const int rows = std::min(kPanelRows, weights.rows - row);
      PanelRounder(rounding, weights.part(row, rows, first, count),
                   feedback.part(row, rows, 0, count), first, coded.subspan(row, rows))
          .run();
    });
    end = first;
  }
}

}  // namespace

SharedRows round_with_feedback(const Weight& weight, const SharedTransform& transform,
                               const View& factor, ThreadPool& pool) {
  const Encoding encoding = weight.encoding();
  const Rounding rounding{encoding, factor};
  const SharedRows source = encoded_rows(weight.source(), transform);
  const int rows = weight.rows();
  const int columns = weight.columns();
  const auto packed = std::make_shared<Buffer>(packed_bytes(encoding, rows, columns));
  // Plain rounding first: it refuses weights that are damaged or out of range, by name.
  pack_matrix(weight.name(), *source, encoding, {}, pool, packed->data());

  const Matrix slab(std::min(rows, kSlabRows), columns, Matrix::Rows::padded);
  std::vector<CodedRow> coded(slab.rows, CodedRow(encoding, columns));
  for (int first = 0; first < rows; first += kSlabRows) {
    const int count = std::min(kSlabRows, rows - first);
    for_each_throwing(pool, count, [&](int r, int) { source->read_row(first + r, slab[r]); });
    source->release(first, count);
    round_slab(rounding, slab.part(0, count, 0, columns), coded, pool);
    for_each_throwing(pool, divide_up(count, kPanelRows), [&](int panel, int /*thread*/) {
      for (int r = panel * kPanelRows; r < std::min(count, (panel + 1) * kPanelRows); ++r) {
        if (pack_row(coded[r], first + r, packed->data())) continue;
        fail(ErrorKind::unsupported, "calibration takes tensor {} beyond {}; convert without it",
             weight.name(), encoding_name(encoding));
      }
    });
  }
  source->release(0, rows);
  return rows_of(PackedMatrix{encoding, rows, columns, packed->data(), transform}, {packed});
}

}  // namespace nybble::calibration
