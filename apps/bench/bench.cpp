#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <map>

#include "base/error.h"
#include "base/machine.h"
#include "bench/bench.h"
#include "bench/output.h"
#include "console/console.h"
#include "console/loading.h"
#include "nybble/placement.h"

namespace nybble::cli {
namespace {

// Enough to touch every weight and wake every thread. Another device gets the whole prompt: it
// has a graph for each length, and would leave a short prompt to the decode device.
Workload warm_up_for(const BenchResult& result) {
  const Workload& workload = result.workload;
  const bool on_cpu = result.info && is_cpu(result.prefill_device) && is_cpu(result.decode_device);
  return {.prompt_tokens = on_cpu ? std::min(workload.prompt_tokens, 16) : workload.prompt_tokens,
          .output_tokens = std::min(workload.output_tokens, 2)};
}

template <typename Subject>
void run_trials(const Subject& subject, int trials, BenchResult& result) {
  result.load_peak_memory = peak_resident_memory();
  result.idle = measure_idle_power();
  run_trial(subject, warm_up_for(result));
  for (int trial = 1; trial <= trials; ++trial) {
    result.trials.push_back(run_trial(subject, result.workload));
    note(fmt::format("{} prompt tokens: trial {} of {} done", result.workload.prompt_tokens, trial,
                     trials));
  }
  result.peak_memory = peak_resident_memory();
}

// Also waits for `auto` to make its choice, which would otherwise run beside the trials.
Model load_settled(const LoadOptions& options, BenchResult& result) {
  using Clock = std::chrono::steady_clock;
  ProgressBar bar;
  LoadOptions timed = reporting(options, bar);
  std::optional<double> compile_seconds;
  Clock::time_point previous;
  timed.on_progress = [&, show = timed.on_progress](const Progress& progress) {
    const Clock::time_point now = Clock::now();
    if (progress.stage == Progress::Stage::compile && progress.done > 0) {
      compile_seconds =
          compile_seconds.value_or(0) + std::chrono::duration<double>(now - previous).count();
    }
    previous = now;
    show(progress);
  };
  Model model = Model::load(result.model, timed);
  if (!current_placement(model).settled) note("waiting for auto to choose its devices");
  const Placement placement = settle_placement(model);

  ModelInfo& info = result.info.emplace(model.info());
  result.prefill_device = info.prefill_device = placement.prefill_device;
  result.decode_device = info.decode_device = placement.decode_device;
  info.device_reason = placement.reason;
  const auto is_ours = [](const std::string& name) {
    return is_cpu(name) || device_kind(name) == DeviceKind::reference;
  };
  if (!is_ours(info.prefill_device) || !is_ours(info.decode_device)) {
    result.compilation = {.openvino_version = openvino_version(),
                          .compile_seconds = compile_seconds};
  }
  note(describe_loaded(info));
  return model;
}

// Each configuration loads the model with a context of its own size, so one that does not fit
// takes no other with it.
void measure_model(const BenchArguments& arguments, BenchResult& result) {
  LoadOptions options = options_for(result.workload, arguments.load);
  if (!arguments.placements.empty()) {
    options.prefill_device = result.prefill_device;
    options.decode_device = result.decode_device;
  }
  const Model model = load_settled(options, result);
  run_trials(model, arguments.trials, result);
  result.cost = workload_cost(model, result.workload);
  if (arguments.profile) result.profile = profile_workload(model, result.workload);
}

void measure_baseline(const BenchArguments& arguments, BenchResult& result) {
  note(fmt::format("compiling {} for OpenVINO's NPUW_LLM pipeline", result.model));
  const Baseline baseline =
      Baseline::load(result.model, result.workload, result.prefill_device, result.decode_device);
  const BaselineInfo& info = result.baseline.emplace(baseline.info());
  result.compilation = info.compilation;
  result.prefill_device = info.prefill_device;
  result.decode_device = info.decode_device;
  note(fmt::format("its prefill runs on {} and its decode on {}", info.prefill_device,
                   info.decode_device));
  run_trials(baseline, arguments.trials, result);
}

std::vector<BenchResult> plan_sweep(const BenchArguments& arguments) {
  std::vector<int> prompt_lengths;
  for (const int context : arguments.context_lengths) {
    if (context <= arguments.output_tokens) {
      throw UsageError(
          fmt::format("--context-lengths has {}, which leaves no prompt before {} output tokens",
                      context, arguments.output_tokens));
    }
    prompt_lengths.push_back(context - arguments.output_tokens);
  }
  if (prompt_lengths.empty()) prompt_lengths = arguments.prompt_tokens;

  const LoadOptions& load = arguments.load;
  auto placements = arguments.placements;
  if (placements.empty()) {
    placements.emplace_back(load.prefill_device.empty() ? load.device : load.prefill_device,
                            load.decode_device.empty() ? load.device : load.decode_device);
  }

  std::vector<BenchResult> sweep;
  for (const std::string& model : arguments.models) {
    for (const auto& [prefill, decode] : placements) {
      for (const int prompt_tokens : prompt_lengths) {
        sweep.push_back({.model = model,
                         .is_baseline = arguments.baseline,
                         .prefill_device = prefill,
                         .decode_device = decode,
                         .workload = {.prompt_tokens = prompt_tokens,
                                      .output_tokens = arguments.output_tokens,
                                      .sequences = arguments.sequences}});
      }
    }
  }
  return sweep;
}

// Last of all, so that its buffer counts in no model's peak memory.
void add_limits(std::vector<BenchResult>& results) {
  std::map<int, MachineRates> by_threads;
  for (BenchResult& result : results) {
    // They are the processor's, and say nothing of another device.
    if (result.error || !result.info) continue;
    if (!is_cpu(result.prefill_device) || !is_cpu(result.decode_device)) continue;
    const int threads = result.info->threads;
    if (!by_threads.contains(threads)) by_threads[threads] = measure_machine(threads);
    result.limits = by_threads[threads];
  }
}

}  // namespace

void bench(const BenchArguments& arguments) {
  std::vector<BenchResult> results = plan_sweep(arguments);
  const BenchOutput output(arguments);
  for (std::size_t done = 0; done < results.size(); ++done) {
    if (done > 0) output.save_so_far(std::span(results).first(done));
    try {
      (arguments.baseline ? measure_baseline : measure_model)(arguments, results[done]);
    } catch (const std::exception& error) {
      results[done].error = error.what();
      report_error(error.what());
    }
  }
  try {
    if (!arguments.no_limits) add_limits(results);
  } catch (const std::exception& error) {
    note(fmt::format("warning: the machine's limits were not measured: {}", error.what()));
  }

  output.finish(results);
  const auto failed = [](const BenchResult& result) { return result.error.has_value(); };
  if (!results.empty() && std::ranges::all_of(results, failed)) {
    fail(ErrorKind::invalid_argument, "no configuration could be measured");
  }
}

}  // namespace nybble::cli
