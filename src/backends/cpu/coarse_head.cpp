#include "backends/cpu/coarse_head.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/cpu/matrix.h"
#include "base/checked.h"
#include "base/throwing_loop.h"
#include "quant/pack.h"

namespace nybble::cpu {
namespace {

constexpr Encoding kCoarseCodes{Codes::int2, ScaleType::f16, OffsetType::added, 0, kWholeRow};
constexpr int kSamplesPerColumn = 8;
constexpr int kRowsWhitenedTogether = 1024;

std::size_t basis_bytes(int width) { return packed_bytes(Encoding::fp16, width + 1, width); }
std::size_t input_bytes(int width, int rows) { return sizeof(float) * (width + 1) * rows; }

// out[i] = row `first + i step` of the head, less `mean`
void read_centred(const PackedMatrix& head, int first, int step, std::span<const float> mean,
                  const View& out, ThreadPool& pool) {
  for_each_throwing(pool, divide_up(out.rows, kPanelRows), [&](int task, int /*thread*/) {
    for (int i = task * kPanelRows; i < std::min(out.rows, (task + 1) * kPanelRows); ++i) {
      float* row = out[i].data();
      decode_row(head, first + i * step, out[i]);
#pragma omp simd
      for (int column = 0; column < out.columns; ++column) row[column] -= mean[column];
    }
  });
}

// From evenly spaced rows: their mean, and the L of their covariance L L^T, zero above its
// diagonal.
void measure_spread(const PackedMatrix& head, const View& chunk, std::span<float> mean,
                    const View& lower, ThreadPool& pool) {
  const int step = std::max(1, head.rows / (kSamplesPerColumn * head.columns));
  const int samples = head.rows / step;
  const auto for_samples = [&](std::span<const float> centre, const auto& visit) {
    for (int done = 0; done < samples; done += chunk.rows) {
      const View some = chunk.part(0, std::min(chunk.rows, samples - done), 0, head.columns);
      read_centred(head, done * step, step, centre, some, pool);
      visit(some);
    }
  };
  const float share = 1 / static_cast<float>(samples);
  for_samples(std::vector<float>(head.columns), [&](const View& some) {
    for (int i = 0; i < some.rows; ++i) {
      for (int column = 0; column < some.columns; ++column) mean[column] += some[i][column] * share;
    }
  });
  for_samples(mean, [&](const View& some) { add_covariance(some, lower, pool); });

  // A head may have fewer rows than columns, or columns of zeros.
  float ridge = 1e-20F;
  for (int i = 0; i < lower.rows; ++i) {
    for (float& entry : lower[i]) entry *= share;
    ridge += 1e-3F * lower[i][i] / static_cast<float>(lower.rows);
  }
  for (int i = 0; i < lower.rows; ++i) lower[i][i] += ridge;
  factor_cholesky(lower, pool);
  for (int i = 0; i < lower.rows; ++i) std::ranges::fill(lower[i].subspan(i + 1), 0.0F);
}

// Four even levels, one deviation apart, which is best for a normal distribution.
class WhitenedRows final : public RowSource {
 public:
  explicit WhitenedRows(const View& whitened)
      : RowSource(whitened.rows, whitened.columns, kCoarseCodes), whitened_(whitened) {}

  void read_codes(int row, CodedRow& out) const override {
    const int count = columns();
    const float* x = whitened_[row].data();
    std::uint8_t* codes = out.codes.data();
    float energy = 0;
#pragma omp simd reduction(+ : energy)
    for (int i = 0; i < count; ++i) energy += x[i] * x[i];
    const float step = std::sqrt(energy / static_cast<float>(count));
    float overlap = 0;
    float level_energy = 0;
#pragma omp simd reduction(+ : overlap, level_energy)
    for (int i = 0; i < count; ++i) {
      const int code = static_cast<int>(x[i] > -step) + static_cast<int>(x[i] > 0) +
                       static_cast<int>(x[i] > step);
      const float level = static_cast<float>(code) - 1.5F;
      codes[i] = static_cast<std::uint8_t>(code);
      overlap += level * x[i];
      level_energy += level * level;
    }
    out.scales[0] = overlap / level_energy;
    out.offsets[0] = -1.5F * out.scales[0];
  }

 private:
  View whitened_;
};

}  // namespace

// A row w is held as (w - mean) L^-T, so w x = (what is held) (L^T x) + mean x.
CoarseHead::CoarseHead(const PackedMatrix& head, int max_rows, ThreadPool& pool)
    : codes_(packed_bytes(kCoarseCodes, head.rows, head.columns)),
      basis_(basis_bytes(head.columns)),
      inputs_(input_bytes(head.columns, max_rows)),
      candidates_(divide_up(head.rows, kPanelRows)),
      shortlist_(std::min<std::size_t>(kShortlistPanels, candidates_.size())) {
  constexpr std::string_view kName = "of the coarse head";
  const int width = head.columns;
  const Matrix centred(kRowsWhitenedTogether, width, Matrix::Rows::padded);
  const Matrix lower(width, width);
  std::vector<float> mean(width);
  measure_spread(head, centred, mean, lower, pool);

  const Matrix upper(width + 1, width);
  for (int i = 0; i < width; ++i) {
    for (int j = 0; j <= i; ++j) upper[j][i] = lower[i][j];
  }
  std::ranges::copy(mean, upper[width].begin());
  pack_matrix(kName, *rows_of(as_weights(upper), {}), Encoding::fp16, {}, pool, basis_.data());

  invert_transposed(lower, upper, pool);
  const Matrix whitened(kRowsWhitenedTogether, width, Matrix::Rows::padded);
  for (int first = 0; first < head.rows; first += kRowsWhitenedTogether) {
    const int count = std::min(kRowsWhitenedTogether, head.rows - first);
    read_centred(head, first, 1, mean, centred.part(0, count, 0, width), pool);
    std::fill_n(whitened.data, count * whitened.stride, 0.0F);
    constexpr int kStrip = 128;  // of columns, which the zeros below the diagonal cut short
    for (int column = 0; column < width; column += kStrip) {
      const int strip = std::min(kStrip, width - column);
      multiply_add(centred.part(0, count, 0, column + strip),
                   upper.part(0, column + strip, column, strip),
                   whitened.part(0, count, column, strip), pool);
    }
    pack_matrix(kName, WhitenedRows(whitened.part(0, count, 0, width)), kCoarseCodes, {}, pool,
                codes_.data() + packed_bytes(kCoarseCodes, first, width));
  }
}

MemoryPlan CoarseHead::plan(const Weight& head, int max_rows) {
  const int width = head.columns();
  const std::size_t while_loading =
      sizeof(float) * (width + 32) *
      (std::size_t{2} * width + std::size_t{3} * kRowsWhitenedTogether);
  return {.weights = packed_bytes(kCoarseCodes, head.rows(), width) + basis_bytes(width),
          .scratch = input_bytes(width, max_rows) + while_loading};
}

std::size_t CoarseHead::bytes_read(const Weight& head, int rows) {
  const int shortlist = std::min(head.rows(), kShortlistPanels * kPanelRows);
  return plan(head, 0).weights + rows * packed_bytes(head.encoding(), shortlist, head.columns());
}

void CoarseHead::run(ProductRunner& runner, const Product& head, Rows input, int rows) {
  const PackedMatrix& weight = head.main.weight;
  const int width = weight.columns;
  const Rows inputs{inputs_.as<float>(), static_cast<std::size_t>(width) + 1};
  Product change{.main = {{Encoding::fp16, width + 1, width, basis_.data()}}, .out = inputs};
  runner.run({&change, 1}, input, rows);
  Product coarse = head;
  coarse.main.weight = {kCoarseCodes, weight.rows, width, codes_.data()};
  runner.run({&coarse, 1}, inputs, rows);

  const std::size_t panel_bytes = packed_bytes(weight.encoding, kPanelRows, width);
  for (int row = 0; row < rows; ++row) {
    const auto from = [row](Rows all, int column) {
      return Rows{all.data == nullptr ? nullptr : all.data + row * all.stride + column, all.stride};
    };
    choose_panels(from(head.out, 0).data, weight.rows, *from(inputs, width).data);
    for (std::size_t i = 0; i < shortlist_.size(); ++i) {
      const int first = candidates_[i].panel * kPanelRows;
      Product& exact = shortlist_[i];
      exact.main = head.main;
      exact.main.weight.rows = std::min(kPanelRows, weight.rows - first);
      exact.main.weight.data += candidates_[i].panel * panel_bytes;
      if (exact.main.bias != nullptr) exact.main.bias += first;
      exact.residual = from(head.residual, first);
      exact.out = from(head.out, first);
    }
    runner.run(shortlist_, from(input, 0), 1);
  }
}

// Adds the mean token's score to the others, and moves the best panels to the front.
void CoarseHead::choose_panels(float* scores, int count, float mean) {
  for (int panel = 0; panel < std::ssize(candidates_); ++panel) {
    float* own = scores + static_cast<std::size_t>(panel) * kPanelRows;
    const int tokens = std::min(kPanelRows, count - panel * kPanelRows);
    float best = std::numeric_limits<float>::lowest();
#pragma omp simd reduction(max : best)
    for (int i = 0; i < tokens; ++i) {
      own[i] += mean;
      best = own[i] > best ? own[i] : best;
    }
    candidates_[panel] = {std::isnan(best) ? 0 : best, panel};
  }
  std::ranges::nth_element(candidates_, candidates_.begin() + std::ssize(shortlist_) - 1,
                           [](const Candidate& a, const Candidate& b) {
                             return a.score != b.score ? a.score > b.score : a.panel < b.panel;
                           });
}

}  // namespace nybble::cpu
