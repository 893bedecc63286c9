#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "nybble/measure.h"

// The phases of a benchmark trial. Our engine and the baseline's share them.
namespace nybble {

using Prompts = std::vector<std::vector<TokenId>>;

// Prompt and output tokens of one sequence. Throws if the workload cannot be right.
std::int64_t length_of(const Workload& workload);
void check_fits(const Workload& workload, int context);

Prompts draw_prompts(const Workload& workload, int vocabulary);

// What an engine reports about one phase. The times are from its own clock.
struct PhaseWork {
  double seconds = 0;
  std::vector<double> latencies;  // one for each token
  std::vector<float> logits;      // the last
  std::string device;
  std::optional<double> handover_seconds;
};

// Calls `advance` once for each phase, to make so many more tokens, and reads the counters around
// each call. The decode rate is that of one sequence.
Trial run_phases(const Prompts& prompts, int output_tokens, std::string_view prefill_device,
                 std::string_view decode_device, const std::function<PhaseWork(int)>& advance);

}  // namespace nybble
