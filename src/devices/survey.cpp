#include "devices/survey.h"

#include <new>
#include <utility>

#include "base/checked.h"
#include "base/error.h"
#include "devices/counters.h"

namespace nybble::placement {
namespace {

// The real limits, with a cache no larger than a measurement fills.
CompileOptions options_to_measure(CompileOptions options) {
  options.limits.context = measured_context(options.limits.context);
  options.limits.pages[CachePool::full] = divide_up(options.limits.context, kPageTokens);
  return options;
}

class EnergyTotal {
 public:
  bool works() const { return counters_.energy_problem().empty(); }

  double operator()() {
    const telemetry::Reading before = std::exchange(last_, counters_.read());
    return joules_ += counters_.between(before, last_).package_joules.value_or(0);
  }

 private:
  telemetry::Counters counters_;
  telemetry::Reading last_ = counters_.read();
  double joules_ = 0;
};

}  // namespace

Finding Finding::of(const OpenDevice& device) {
  const DeviceStatus& status = device.status;
  return {.device = device.name(),
          .driver = device.backend ? status.description + ", " + status.driver : "",
          .problem = status.problem,
          .own_memory = status.own_memory};
}

std::string Finding::shortage(std::size_t spare_bytes) const {
  MemoryUse use;
  use.add(device, own_memory, memory);
  if (use.host().total() <= spare_bytes) return use.shortage();
  return fmt::format(
      "its own copy of the weights and cache needs {} MB, and {} MB are free beside the CPU's; "
      "a shorter context frees more",
      divide_up<std::size_t>(memory.total(), 1'000'000), spare_bytes / 1'000'000);
}

Meter machine_meter() {
  Meter meter{.seconds = steady_seconds};
  if (EnergyTotal energy; energy.works()) meter.joules = std::move(energy);
  return meter;
}

Survey take_survey(const Testbed& testbed, std::span<const OpenDevice> devices,
                   std::size_t spare_bytes, const Meter& meter, const MeasurementRunner& runner) {
  const Graph& graph = testbed.graph;
  const std::unique_ptr<Executor> cpu =
      testbed.cpu->compile(graph, options_to_measure(testbed.options));
  HandOver handover(graph.states, testbed.pool);
  const auto measure = [&](Executor& executor) {
    return runner([&](const std::function<void()>& before_step) {
      return measure_speed(graph, executor, *cpu, handover, meter, before_step);
    });
  };

  Survey survey{.cpu = measure(*cpu)};
  for (const OpenDevice& device : devices) {
    Finding& finding = survey.findings.emplace_back(Finding::of(device));
    if (!device.backend) continue;
    try {
      finding.memory = device.backend->plan(graph, testbed.options);
      finding.problem = finding.shortage(spare_bytes);
      finding.lacked_memory = !finding.problem.empty();
      if (finding.lacked_memory) continue;
      const double start = meter.seconds();
      const CheckedExecutor checked = device.compile_checked(testbed);
      finding.compile_seconds = meter.seconds() - start;
      finding.distance = checked.distance;
      finding.speed = measure(*checked.executor);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::cancelled) throw;
      finding.problem = error.what();
    } catch (const std::bad_alloc&) {
      finding.problem = "it ran out of memory";
    }
  }
  return survey;
}

}  // namespace nybble::placement
