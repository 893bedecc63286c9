#include "rounding/calibration/calibrate.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "base/error.h"
#include "rounding/calibration/balance.h"
#include "rounding/calibration/input_groups.h"
#include "rounding/calibration/rounding.h"

namespace nybble::calibration {
namespace {

constexpr int kChunkTokens = 1024;

// A few tokens, such as each sequence's first, have inputs thousands of times the usual. The next
// norm scales their errors down as well, so none counts for more than this many usual tokens.
constexpr float kHeaviestToken = 4;

// What each token's row is multiplied by.
std::vector<float> token_weights(const View& x, const InputGroup& group) {
  std::vector<float> squares(x.rows);
  for (int token = 0; token < x.rows; ++token) {
    for (const float value : x[token]) squares[token] += value * value;
    if (!std::isfinite(squares[token])) {
      fail(ErrorKind::bad_file,
           "the input of tensor {} is not finite; the model's weights or its config are damaged",
           group.readers.front().weight.name());
    }
  }
  std::vector<float> sorted = squares;
  const auto median = sorted.begin() + x.rows / 2;
  std::ranges::nth_element(sorted, median);
  const float most = kHeaviestToken * *median;
  for (float& square : squares) square = square > most && most > 0 ? std::sqrt(most / square) : 1;
  return squares;
}

std::vector<float> mean_squares(const View& x, const std::vector<float>& weights) {
  std::vector<float> squares(x.columns);
  for (int token = 0; token < x.rows; ++token) {
    const float* row = x[token].data();
    const float weight = weights[token] * weights[token] / static_cast<float>(x.rows);
#pragma omp simd
    for (int i = 0; i < x.columns; ++i) squares[i] += weight * row[i] * row[i];
  }
  return squares;
}

// The fewer tokens there are for each column, the less their correlations are believed.
void damp(const View& covariance, int tokens) {
  const auto columns = static_cast<float>(covariance.columns);
  float mean = 0;
  for (int i = 0; i < covariance.rows; ++i) mean += covariance[i][i] / columns;
  const float doubt = 0.5F * columns / static_cast<float>(tokens);
  for (int i = 0; i < covariance.rows; ++i) {
    covariance[i][i] += doubt * covariance[i][i] + (mean > 1e-20F ? 0.005F * mean : 1);
  }
}

void round_group(const InputGroup& group, const View& x, ThreadPool& pool) {
  const std::vector<float> weights = token_weights(x, group);
  const SharedTransform transform = measured_transform(group, mean_squares(x, weights), pool);
  const Matrix covariance(x.columns, x.columns, Matrix::Rows::padded);
  const Matrix chunk(std::min(x.rows, kChunkTokens), x.columns, Matrix::Rows::padded);
  for (int first = 0; first < x.rows; first += kChunkTokens) {
    const int count = std::min(kChunkTokens, x.rows - first);
    pool.for_ranges(count, 16, [&](int begin, int end, int /*thread*/) {
      for (int row = begin; row < end; ++row) {
        transform->apply(x[first + row].data(), 0, chunk[row]);
        if (weights[first + row] == 1) continue;
        for (float& value : chunk[row]) value *= weights[first + row];
      }
    });
    add_covariance(chunk.part(0, count, 0, x.columns), covariance, pool);
  }
  damp(covariance, x.rows);
  factor_cholesky(covariance, pool);
  for (const Reader& reader : group.readers) {
    reader.weight.set_source(round_with_feedback(reader.weight, transform, covariance, pool));
  }
}

// The rows of `x` that choose this expert.
Matrix routed_rows(const View& x, const View& scores, int expert, int chosen) {
  std::vector<int> tokens;
  for (int token = 0; token < x.rows; ++token) {
    const auto is_higher = [own = scores[token][expert]](float score) { return score > own; };
    if (std::ranges::count_if(scores[token], is_higher) < chosen) tokens.push_back(token);
  }
  Matrix rows(static_cast<int>(tokens.size()), x.columns);
  for (int row = 0; row < rows.rows; ++row) std::ranges::copy(x[tokens[row]], rows[row].begin());
  return rows;
}

void round_expert_group(const InputGroup& group, const Node& node, const Stepper& stepper,
                        ThreadPool& pool) {
  constexpr int kFewestTokens = 16;
  const auto& op = std::get<Experts>(node.op);
  const Matrix x = routed_rows(stepper.value(node.inputs[0]), stepper.value(node.inputs[1]),
                               group.expert, op.chosen);
  if (x.rows < kFewestTokens) return balance(group);
  if (group.role == Role::expansion) return round_group(group, x, pool);
  const Expert& expert = op.experts[group.expert];
  const int inner = expert.up.rows();
  const Matrix gate = stepper.apply(Linear{expert.gate}, inner, {x});
  const Matrix up = stepper.apply(Linear{expert.up}, inner, {x});
  round_group(group, stepper.apply(Gate{op.activation}, inner, {gate, up}), pool);
}

std::size_t packed_size(const InputGroup& group) {
  std::size_t bytes = 0;
  for (const Reader& reader : group.readers) bytes += reader.weight.packed_bytes();
  return bytes;
}

}  // namespace

void calibrate(const Graph& graph, Sequences sequences, const std::shared_ptr<ThreadPool>& pool,
               const std::function<void(std::size_t done, std::size_t total)>& on_progress) {
  const std::vector<InputGroup> groups = find_input_groups(graph);
  std::size_t total = 0;
  for (const InputGroup& group : groups) total += packed_size(group);
  std::size_t done = 0;
  on_progress(done, total);
  Stepper stepper(graph, std::move(sequences), pool);
  for (const InputGroup& group : groups) {
    stepper.run_to(group.node);
    const Node& node = graph.nodes[group.node];
    if (group.expert >= 0) {
      round_expert_group(group, node, stepper, *pool);
    } else {
      round_group(group, stepper.value(node.inputs[0]), *pool);
    }
    on_progress(done += packed_size(group), total);
  }
}

std::size_t working_bytes(const Graph& graph, int tokens) {
  std::size_t widest = 0;
  for (const Weight& weight : graph.weights()) {
    widest = std::max<std::size_t>(widest, weight.columns());
  }
  // A gate's two inputs and its result; later that result, its covariance and some rows.
  const std::size_t rows = std::max<std::size_t>(std::size_t{3} * tokens, tokens + widest + 4096);
  return sizeof(float) * (rows * widest + std::size_t{2} * tokens * graph.token_table().columns());
}

}  // namespace nybble::calibration
