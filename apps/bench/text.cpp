#include <fmt/core.h>

#include <algorithm>

#include "base/machine.h"
#include "bench/result.h"
#include "console/console.h"
#include "console/loading.h"

namespace nybble::cli {
namespace {

std::string describe_ops(std::string_view title, const std::vector<OpSeconds>& ops) {
  if (ops.empty()) return fmt::format("  {}: this device gives no time per op\n", title);
  double total = 0;
  for (const OpSeconds& op : ops) total += op.seconds;
  std::string text = fmt::format("  {:<30}{:10.3f} ms\n", title, 1e3 * total);
  for (const OpSeconds& op : ops) {
    text += fmt::format("    {:<28}{:10.3f} ms {:5.1f}%\n", op.op, 1e3 * op.seconds,
                        100 * op.seconds / total);
  }
  return text;
}

std::string describe_speed(const BenchResult& result) {
  const BenchSummary summary = summarize(result);
  std::string text =
      fmt::format("  prefill {:9.1f} tokens/s", summary.prefill_tokens_per_second.value_or(0));
  if (summary.prefill_share && result.limits) {
    const double limit = result.limits->multiply_adds_per_second / 1e9;
    text += fmt::format("   {:.1f} G multiply-adds/s: {:.0f}% of this machine's {:.1f} in integers",
                        *summary.prefill_share * limit, 100 * *summary.prefill_share, limit);
  }
  if (summary.decode_tokens_per_second) {
    text += fmt::format("\n  decode  {:9.1f} tokens/s", *summary.decode_tokens_per_second);
  }
  if (summary.decode_share && result.limits) {
    const double limit = result.limits->bytes_per_second / 1e9;
    text += fmt::format("   {:.1f} GB/s: {:.0f}% of this machine's {:.1f}",
                        *summary.decode_share * limit, 100 * *summary.decode_share, limit);
  }
  return text + "\n";
}

std::string describe_counters(const Phase& phase) {
  std::string text;
  for (const DomainValue& joules : phase.joules) {
    if (joules.value && joules.domain.starts_with("package-")) {
      text += fmt::format(", {:.1f} W in {}", *joules.value / phase.seconds, joules.domain);
    }
  }
  if (phase.npu_busy_us) {
    const double share = static_cast<double>(*phase.npu_busy_us) / 1e6 / phase.seconds;
    text += fmt::format(", NPU {:.0f}% busy", 100 * share);
  }
  if (phase.gpu_active_fraction) {
    text += fmt::format(", GPU {:.0f}% active", 100 * *phase.gpu_active_fraction);
  }
  return text;
}

// Says nothing where all went as planned and there is no counter to prove it.
std::string describe_phase(std::string_view name, const Phase& phase, const std::string& planned) {
  const std::string counters = describe_counters(phase);
  if (counters.empty() && phase.device == planned) return "";
  return fmt::format("  the last {} ran on {}{}\n", name, phase.device, counters);
}

std::string describe(const BenchResult& result) {
  const Workload& workload = result.workload;
  std::string text = fmt::format("\n{}: {} prompt tokens, {} output tokens", result.model,
                                 workload.prompt_tokens, workload.output_tokens);
  if (workload.sequences > 1) text += fmt::format(", {} sequences in total", workload.sequences);
  if (result.error) {
    return text + fmt::format("\n  failed on {}:{}: {}\n", result.prefill_device,
                              result.decode_device, *result.error);
  }
  text += fmt::format(", median of {}\n", result.trials.size());
  if (result.info) {
    text +=
        fmt::format("  {} on {}\n", describe_type(*result.info), describe_devices(*result.info));
  } else {
    text += fmt::format("  OpenVINO's NPUW_LLM pipeline on {}:{}\n", result.prefill_device,
                        result.decode_device);
  }
  text += describe_speed(result);
  const Trial& last = result.trials.back();
  text += describe_phase("prefill", last.prefill, result.prefill_device);
  if (last.steady_decode)
    text += describe_phase("decode", *last.steady_decode, result.decode_device);
  if (result.info) text += fmt::format("  load    {:9.2f} s\n", result.info->load_seconds);
  if (result.compilation && result.compilation->compile_seconds) {
    text += fmt::format("  compile {:9.2f} s\n", *result.compilation->compile_seconds);
  }
  if (result.peak_memory > 0) {
    text += fmt::format("  peak memory {}\n", format_bytes(result.peak_memory));
  }
  if (result.profile) {
    text += describe_ops("prefill", result.profile->prefill);
    if (last.first_decode) text += describe_ops("one decode step", result.profile->decode);
  }
  return text;
}

}  // namespace

std::string bench_text(std::span<const BenchResult> results) {
  std::string text = processor_name() + "\n";
  for (const BenchResult& result : results) text += describe(result);
  const auto unmeasured = std::ranges::find_if(
      results, [](const BenchResult& result) { return !result.idle.problem.empty(); });
  if (unmeasured != results.end()) {
    text += fmt::format("\nEnergy was not measured: {}\n", unmeasured->idle.problem);
  }
  return text;
}

}  // namespace nybble::cli
