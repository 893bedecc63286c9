#include "measure/bench_phases.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <future>
#include <random>
#include <thread>

#include "base/error.h"
#include "devices/counters.h"
#include "devices/registry.h"
#include "media/digest.h"

namespace nybble {
namespace {

using namespace std::chrono_literals;
using telemetry::Counters;

template <typename Value>
std::string sha256_of(const std::vector<Value>& values) {
  const media::Digest digest = media::digest_of(
      {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(Value)});
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

Fingerprint fingerprint(const std::vector<float>& logits) {
  Fingerprint print{.top1 = static_cast<TokenId>(std::ranges::max_element(logits) - logits.begin()),
                    .sha256 = sha256_of(logits)};
  double squares = 0;
  for (const double logit : logits) {
    print.sum += logit;
    squares += logit * logit;
  }
  print.l2 = std::sqrt(squares);
  return print;
}

std::vector<DomainValue> by_domain(const Counters& counters, const telemetry::Usage& usage) {
  std::vector<DomainValue> joules;
  for (const std::string& domain : counters.energy_domains()) {
    joules.push_back({.domain = domain, .value = usage.joules[joules.size()]});
  }
  return joules;
}

// Null unless the GPU counters measure that device.
const Device* as_gpu(std::string_view name) {
  const Device* device = find_device(name);
  return device != nullptr && device->capabilities().is_gpu ? device : nullptr;
}

// A thread that wakes beside the CPU's kernels holds up their barriers, so this runs only while
// the GPU does the work.
PhaseWork while_sampling(const Counters& counters, std::vector<telemetry::GpuCounts>& gpu_mhz,
                         const std::function<PhaseWork()>& work) {
  std::future<void> sampler;  // its destructor waits for the thread, after that of `done` ends it
  std::promise<void> done;
  sampler = std::async(std::launch::async, [&, ended = done.get_future()] {
    while (ended.wait_for(10ms) == std::future_status::timeout) {
      gpu_mhz.push_back(counters.gpu_mhz());
    }
  });
  return work();
}

PhaseWork measure(const Counters& counters, std::string_view device, Phase& phase,
                  const std::function<PhaseWork()>& advance) {
  const telemetry::Reading before = counters.read();
  std::vector<telemetry::GpuCounts> gpu_mhz{before.gpu_mhz};
  PhaseWork work =
      as_gpu(device) != nullptr ? while_sampling(counters, gpu_mhz, advance) : advance();
  const telemetry::Reading after = counters.read();
  gpu_mhz.push_back(after.gpu_mhz);

  const telemetry::Usage usage = counters.between(before, after);
  phase.seconds = work.seconds;
  phase.device = work.device.empty() ? device : work.device;
  phase.handover_seconds = work.handover_seconds;
  phase.joules = by_domain(counters, usage);
  phase.npu_busy_us = usage.npu_busy_us;
  phase.npu_memory_bytes = after.npu_memory_bytes;
  phase.gpu_active_fraction = usage.gpu_active_fraction;
  for (const telemetry::GpuCounts& sample : gpu_mhz) {
    if (const auto mhz = usage.gpu ? sample[*usage.gpu] : std::nullopt)
      phase.gpu_mhz.push_back(*mhz);
  }
  return work;
}

}  // namespace

std::int64_t length_of(const Workload& workload) {
  if (workload.prompt_tokens < 1 || workload.output_tokens < 1 || workload.sequences < 1) {
    fail(ErrorKind::invalid_argument,
         "a workload needs at least 1 prompt token, 1 output token and 1 sequence");
  }
  return std::int64_t{workload.prompt_tokens} + workload.output_tokens;
}

void check_fits(const Workload& workload, int context) {
  if (length_of(workload) <= context) return;
  fail(ErrorKind::invalid_argument,
       "{} prompt tokens and {} output tokens do not fit in the context of {}",
       workload.prompt_tokens, workload.output_tokens, context);
}

Prompts draw_prompts(const Workload& workload, int vocabulary) {
  Prompts prompts(workload.sequences, std::vector<TokenId>(workload.prompt_tokens));
  for (std::size_t sequence = 0; sequence < prompts.size(); ++sequence) {
    // The standard fixes this generator's output, but not any distribution's.
    std::mt19937 random(sequence + 1);
    for (TokenId& token : prompts[sequence]) token = static_cast<TokenId>(random() % vocabulary);
  }
  return prompts;
}

Trial run_phases(const Prompts& prompts, int output_tokens, std::string_view prefill_device,
                 std::string_view decode_device, const std::function<PhaseWork(int)>& advance) {
  Trial trial;
  std::vector<std::int64_t> ids;
  for (const auto& prompt : prompts) ids.insert(ids.end(), prompt.begin(), prompt.end());
  trial.prompt_sha256 = sha256_of(ids);

  const Device* gpu = as_gpu(decode_device);
  if (gpu == nullptr) gpu = as_gpu(prefill_device);
  const Counters counters(sysfs_folder(), gpu != nullptr ? gpu->probe().pci_address : "");
  // Hashed only at the end: a pause between phases would let the devices fall asleep.
  std::vector<std::pair<Phase*, std::vector<float>>> logits;
  const auto run = [&](Phase& phase, std::string_view device, int tokens) {
    PhaseWork work = measure(counters, device, phase, [&] { return advance(tokens); });
    logits.emplace_back(&phase, std::move(work.logits));
    return work.latencies;
  };
  run(trial.prefill, prefill_device, 1);
  if (output_tokens > 1) run(trial.first_decode.emplace(), decode_device, 1);
  if (output_tokens > 2) {
    trial.token_latencies = run(trial.steady_decode.emplace(), decode_device, output_tokens - 2);
  }
  for (const auto& [phase, values] : logits) phase->logits = fingerprint(values);

  if (trial.first_decode) {
    const double steady = trial.steady_decode ? trial.steady_decode->seconds : 0;
    trial.decode_tokens_per_second = (output_tokens - 1) / (trial.first_decode->seconds + steady);
  }
  return trial;
}

IdlePower measure_idle_power() {
  const Counters counters;
  IdlePower idle{.problem = counters.energy_problem()};
  if (counters.energy_domains().empty()) return idle;
  std::this_thread::sleep_for(300ms);  // until threads stop spinning and the clocks fall
  const telemetry::Reading before = counters.read();
  std::this_thread::sleep_for(1s);
  const telemetry::Usage usage = counters.between(before, counters.read());
  idle.watts = by_domain(counters, usage);
  for (DomainValue& domain : idle.watts) {
    if (domain.value) *domain.value /= usage.seconds;
  }
  return idle;
}

}  // namespace nybble
