#include "rounding/calibration/balance.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <memory>
#include <mutex>
#include <numeric>
#include <utility>
#include <vector>

#include "base/checked.h"
#include "base/throwing_loop.h"
#include "quant/input_transform.h"

namespace nybble::calibration {
namespace {

using Floats = std::vector<float>;

// Rows are read in runs, and a column's size is taken from a few of them.
constexpr int kRunRows = 32;
constexpr int kSampledRuns = 16;

// No scale is trusted beyond these. With the Hadamard gain, the upper one leaves no input larger
// than it was, which matters on devices that compute in f16.
constexpr float kSmallestScale = 1.0F / 16;
constexpr float kLargestScale = 5.6F;

// Calls visit(row, its values) for the rows of one run.
template <typename Visit>
void read_run(const RowSource& source, int run, const Visit& visit) {
  const int first = run * kRunRows;
  const int count = std::min(kRunRows, source.rows() - first);
  Floats values(source.columns());
  for (int row = first; row < first + count; ++row) {
    source.read_row(row, values);
    visit(row, values);
  }
}

// Relative to their mean, and none far below it: a dead column says nothing about its scale. Values
// that are not finite give ones, and are reported by the packer, which can name their tensor.
Floats relative(Floats squares) {
  const double mean =
      std::accumulate(squares.begin(), squares.end(), 0.0) / static_cast<double>(squares.size());
  const bool usable = std::isnormal(mean);
  for (float& square : squares) {
    square = usable ? std::max(static_cast<float>(square / mean), 1e-4F) : 1;
  }
  return squares;
}

Floats column_squares(const RowSource& source, ThreadPool& pool) {
  const int runs = divide_up(source.rows(), kRunRows);
  const int sampled = std::min(runs, kSampledRuns);
  std::vector<Floats> sums(sampled, Floats(source.columns()));
  for_each_throwing(pool, sampled, [&](int index, int /*thread*/) {
    float* sum = sums[index].data();
    read_run(source, index * runs / sampled, [&](int /*row*/, const Floats& values) {
#pragma omp simd
      for (std::size_t i = 0; i < values.size(); ++i) sum[i] += values[i] * values[i];
    });
  });
  source.release(0, source.rows());
  for (const Floats& more : std::span(sums).subspan(1)) {
    std::ranges::transform(sums[0], more, sums[0].begin(), std::plus());
  }
  return relative(std::move(sums[0]));
}

// In lanes of a fixed width, so that every instruction set gives the same bits.
float sum_of_squares(const Floats& values) {
  constexpr std::size_t kLanes = 16;
  float lanes[kLanes] = {};
  std::size_t first = 0;
  for (; first + kLanes <= values.size(); first += kLanes) {
#pragma omp simd
    for (std::size_t i = 0; i < kLanes; ++i) lanes[i] += values[first + i] * values[first + i];
  }
  for (; first < values.size(); ++first) lanes[0] += values[first] * values[first];
  return std::accumulate(std::begin(lanes), std::end(lanes), 0.0F);
}

Floats row_squares(const RowSource& source, ThreadPool& pool) {
  constexpr int kRunsPerTask = 8;
  const int runs = divide_up(source.rows(), kRunRows);
  Floats squares(source.rows());
  for_each_throwing(pool, divide_up(runs, kRunsPerTask), [&](int task, int /*thread*/) {
    for (int run = task * kRunsPerTask; run < std::min(runs, (task + 1) * kRunsPerTask); ++run) {
      read_run(source, run, [&](int row, const Floats& x) { squares[row] = sum_of_squares(x); });
    }
    const int first = task * kRunsPerTask * kRunRows;
    source.release(first, std::min(kRunsPerTask * kRunRows, source.rows() - first));
  });
  source.release(0, source.rows());
  return relative(std::move(squares));
}

// sqrt(w / x) from their squares, with its median at 1.
Floats balancing_scales(Floats weights, const Floats& inputs) {
  Floats scales = std::move(weights);
  for (std::size_t i = 0; i < scales.size(); ++i) {
    scales[i] = std::sqrt(std::sqrt(scales[i] / inputs[i]));
  }
  Floats sorted = scales;
  const auto median = sorted.begin() + std::ssize(sorted) / 2;
  std::ranges::nth_element(sorted, median);
  for (float& scale : scales) scale = std::clamp(scale / *median, kSmallestScale, kLargestScale);
  return scales;
}

Floats measured_scales(const std::vector<SharedRows>& sources, Floats inputs, ThreadPool& pool) {
  Floats weights(inputs.size());
  for (const SharedRows& source : sources) {
    std::ranges::transform(weights, column_squares(*source, pool), weights.begin(), std::plus());
  }
  return balancing_scales(std::move(weights), relative(std::move(inputs)));
}

// Training leaves small weights on large inputs, most of all where the output is passed on as it
// is, as by the values and by `up`.
Floats scales_after_norm(const RowSource& guide, ThreadPool& pool) {
  const Floats weights = column_squares(guide, pool);
  Floats inputs(weights.size());
  std::ranges::transform(weights, inputs.begin(), [](float w) { return 1 / std::sqrt(w); });
  return balancing_scales(weights, inputs);
}

// A hidden unit is about as large as the rows that make it.
Floats scales_after_factors(const RowSource& source, const std::vector<SharedRows>& factors,
                            ThreadPool& pool) {
  Floats inputs(source.columns(), 1);
  for (const SharedRows& factor : factors) {
    std::ranges::transform(inputs, row_squares(*factor, pool), inputs.begin(), std::multiplies());
  }
  return balancing_scales(column_squares(source, pool), inputs);
}

std::vector<SharedRows> sources_of(const InputGroup& group) {
  std::vector<SharedRows> sources;
  sources.reserve(group.readers.size());
  for (const Reader& reader : group.readers) sources.push_back(reader.weight.source());
  return sources;
}

// `scales` may be empty. It holds sources and never weights, which would then hold themselves.
void set_transform(const InputGroup& group, std::function<Floats(ThreadPool&)> scales) {
  const auto transform = std::make_shared<InputTransform>(InputTransform{.hadamard = true});
  std::function<void(ThreadPool&)> prepare;
  if (scales) {
    transform->scales.assign(group.readers.front().weight.columns(), 1);
    prepare = [transform, work = std::make_shared<decltype(scales)>(std::move(scales)),
               mutex = std::make_shared<std::mutex>()](ThreadPool& pool) {
      const std::scoped_lock lock(*mutex);
      if (*work) transform->scales = (*work)(pool);
      *work = nullptr;
    };
  }
  for (const Reader& reader : group.readers) reader.weight.set_transform(transform, prepare);
}

}  // namespace

SharedTransform measured_transform(const InputGroup& group, std::span<const float> input_squares,
                                   ThreadPool& pool) {
  return std::make_shared<InputTransform>(InputTransform{
      .scales =
          measured_scales(sources_of(group), {input_squares.begin(), input_squares.end()}, pool),
      .hadamard = true});
}

void balance(const InputGroup& group, std::vector<float> input_squares) {
  set_transform(group, [sources = sources_of(group), inputs = std::move(input_squares)](
                           ThreadPool& pool) { return measured_scales(sources, inputs, pool); });
}

void balance(const InputGroup& group) {
  // For these, every guess that was measured did worse than none.
  if (group.role == Role::mixer_output || group.role == Role::head) return set_transform(group, {});

  const auto values = std::ranges::find(group.readers, Reader::Makes::values, &Reader::makes);
  const SharedRows guide =
      (values != group.readers.end() ? *values : group.readers.back()).weight.source();
  if (group.role != Role::contraction) {
    return set_transform(group,
                         [guide](ThreadPool& pool) { return scales_after_norm(*guide, pool); });
  }
  std::vector<SharedRows> factors;
  factors.reserve(group.factors.size());
  for (const Weight& factor : group.factors) factors.push_back(factor.source());
  set_transform(group, [guide, factors](ThreadPool& pool) {
    return scales_after_factors(*guide, factors, pool);
  });
}

}  // namespace nybble::calibration
