#include "bench/result.h"

#include <algorithm>
#include <cmath>

namespace nybble::cli {

std::optional<double> percentile(std::vector<double> values, double share) {
  if (values.empty()) return std::nullopt;
  std::ranges::sort(values);
  const double rank = share * static_cast<double>(values.size() - 1);
  const auto below = static_cast<std::size_t>(rank);
  const std::size_t above = std::min(below + 1, values.size() - 1);
  return std::lerp(values[below], values[above], rank - static_cast<double>(below));
}

BenchSummary summarize(const BenchResult& result) {
  const double inputs =
      static_cast<double>(result.workload.prompt_tokens) * result.workload.sequences;
  std::vector<double> prefill_rates;
  std::vector<double> decode_rates;
  for (const Trial& trial : result.trials) {
    prefill_rates.push_back(inputs / trial.prefill.seconds);
    if (trial.decode_tokens_per_second) decode_rates.push_back(*trial.decode_tokens_per_second);
  }
  BenchSummary summary{.prefill_tokens_per_second = percentile(prefill_rates, 0.5),
                       .decode_tokens_per_second = percentile(decode_rates, 0.5)};
  if (!result.limits || !result.cost) return summary;
  if (summary.prefill_tokens_per_second) {
    summary.prefill_share = *summary.prefill_tokens_per_second *
                            result.cost->prefill_multiply_adds /
                            result.limits->multiply_adds_per_second;
  }
  if (summary.decode_tokens_per_second) {
    summary.decode_share = *summary.decode_tokens_per_second / result.workload.sequences *
                           result.cost->decode_bytes / result.limits->bytes_per_second;
  }
  return summary;
}

}  // namespace nybble::cli
