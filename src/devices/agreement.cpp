#include "devices/agreement.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "base/error.h"
#include "engine/placement/trial_sequence.h"

namespace nybble::placement {
namespace {

constexpr int kPromptRows = 16;
constexpr int kComparedRows = 8;
constexpr int kComparedSteps = 4;

double mean(std::span<const float> row) {
  return std::accumulate(row.begin(), row.end(), 0.0) / static_cast<double>(row.size());
}

// Not finite if a logit is not.
double distance(std::span<const float> actual, std::span<const float> expected, std::size_t width) {
  double error = 0;
  double spread = 1e-6 * static_cast<double>(expected.size());  // for a model with flat logits
  for (std::size_t first = 0; first < expected.size(); first += width) {
    const double actual_mean = mean(actual.subspan(first, width));
    const double expected_mean = mean(expected.subspan(first, width));
    for (std::size_t i = first; i < first + width; ++i) {
      const double wanted = expected[i] - expected_mean;
      const double miss = actual[i] - actual_mean - wanted;
      error += miss * miss;
      spread += wanted * wanted;
    }
  }
  return std::sqrt(error / spread);
}

double check_distance(std::size_t width, std::string_view name, std::string_view what,
                      std::span<const float> actual, std::span<const float> expected,
                      double limit) {
  if (expected.empty()) return 0;
  if (!std::ranges::all_of(expected, [](float logit) { return std::isfinite(logit); })) {
    fail(ErrorKind::bad_file,
         "the model gives logits that are not finite even on the CPU, so {} cannot be checked",
         name);
  }
  const double found = distance(actual, expected, width);
  if (found <= limit) return found;
  fail(ErrorKind::device,
       "{} computes this model wrongly: {}, the logits {}. Update its driver and OpenVINO, try "
       "another low-bit type, or use the device cpu",
       name, what,
       std::isfinite(found)
           ? fmt::format("are off by {:.0f}% of their spread, where rounding explains {:.0f}%",
                         100 * found, 100 * limit)
           : "are not finite");
}

// On made-up rows, since there is no state to hand over.
double check_encoder(const Graph& graph, std::string_view name, Executor& device, Executor& cpu,
                     double limit) {
  const int rows = std::min(device.limits().context, kPromptRows);
  std::vector<std::int32_t> counting(rows);
  std::iota(counting.begin(), counting.end(), 0);
  std::vector<float> values(graph.input_width() + rows);
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = std::sin(static_cast<float>(i * i % 1009));
  std::vector<const float*> inputs(rows);
  for (int row = 0; row < rows; ++row) inputs[row] = values.data() + row;
  const BatchSequence sequence{.rows = rows};
  const Window window{0, rows, 0, rows};
  const Batch batch{.tokens = counting,
                    .positions = counting,
                    .sequences = {&sequence, 1},
                    .picked = std::span(counting).first(
                        std::min({rows, kComparedRows, device.limits().picked_rows})),
                    .inputs = inputs,
                    .windows = {&window, 1}};
  const auto run = [&](Executor& executor) {
    std::vector<float> out(batch.picked.size() * graph.output_width());
    executor.run(batch, out);
    return out;
  };
  // A lone score has no spread to be measured against, so the rows are taken as one.
  return check_distance(batch.picked.size() * graph.output_width(), name, "for a few rows",
                        run(device), run(cpu), limit);
}

}  // namespace

Limits agreement_limits(int context) {
  return {.rows = kPromptRows,
          .picked_rows = kComparedRows,
          .sequences = 1,
          .context = std::min(context, kPageTokens),
          .pages = {1}};
}

double check_agreement(const Graph& graph, std::string_view name, Executor& device, Executor& cpu,
                       HandOver& handover, double limit) {
  if (device.limits().cache_tokens() == 0) return check_encoder(graph, name, device, cpu, limit);
  const int length = std::min(device.limits().context, kPromptRows + kComparedSteps);
  const int rows = std::clamp(length - 1, 1, kPromptRows);
  TrialSequence trial(graph, rows, length);
  const auto prefill = [&](Executor& executor) {
    const auto logits = trial.run(executor, 0, rows, std::min(rows, kComparedRows));
    return std::vector<float>(logits.begin(), logits.end());
  };
  const auto decode = [&](Executor& executor) {
    std::vector<float> all;
    for (int position = rows; position < length; ++position) {
      const auto logits = trial.run(executor, position, 1);
      all.insert(all.end(), logits.begin(), logits.end());
    }
    return all;
  };

  double largest = 0;
  const auto compare = [&](std::string_view what, const std::vector<float>& actual,
                           const std::vector<float>& expected) {
    largest = std::max(largest,
                       check_distance(graph.output_width(), name, what, actual, expected, limit));
  };

  const std::vector<Slice> prompt = TrialSequence::slices(rows);
  const std::vector<float> expected_prompt = prefill(cpu);
  const std::vector<float> expected_decode = decode(cpu);
  handover.copy(cpu, device, prompt);
  const std::vector<float> decoded = decode(device);
  compare("for a prompt", prefill(device), expected_prompt);
  compare("in decoding", decoded, expected_decode);
  handover.copy(device, cpu, prompt);
  compare("after it hands its cache over", decode(cpu), expected_decode);
  return largest;
}

}  // namespace nybble::placement
