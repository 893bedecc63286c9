#include "devices/survey.h"

#include <new>
#include <utility>

#include "base/checked.h"
#include "base/error.h"
#include "devices/agreement.h"
#include "devices/compile_marker.h"
#include "graph/row_error.h"

namespace nybble::placement {
namespace {

// The real limits, with a cache no larger than a measurement fills.
CompileOptions options_to_measure(CompileOptions options) {
  options.limits.context = measured_context(options.limits.context);
  options.limits.pages[CachePool::full] = divide_up(options.limits.context, kPageTokens);
  return options;
}

}  // namespace

CheckedExecutor compile_checked(const Testbed& testbed, const Accelerator& device) {
  const Graph& graph = testbed.graph;
  const std::unique_ptr<Executor> cpu = testbed.cpu->compile(
      graph, {agreement_limits(testbed.options.limits.context), testbed.options.cache});
  HandOver handover(graph.states, testbed.pool);
  const auto check = [&](std::unique_ptr<Executor> executor) {
    const bool requantized = device.requantized && device.requantized(*executor);
    const double distance = check_agreement(graph, device.name, *executor, *cpu, handover,
                                            requantized ? kRequantizedDistance : kRoundingDistance);
    return CheckedExecutor{std::move(executor), distance};
  };

  const CompileMarker marker(device.marker);
  std::unique_ptr<Executor> executor = device.backend->compile(graph, testbed.options);
  try {
    return check(std::move(executor));
  } catch (const RowError&) {
    if (!device.without_cache) throw;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::device || !device.without_cache) throw;
  }
  return check(device.without_cache()->compile(graph, testbed.options));
}

Survey take_survey(const Testbed& testbed, std::span<const Accelerator> devices,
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
  for (const Accelerator& device : devices) {
    Finding& finding = survey.findings.emplace_back(
        Finding{.device = device.name, .driver = device.driver, .problem = device.problem});
    if (!device.backend) continue;
    try {
      finding.memory = device.backend->plan(graph, testbed.options);
      if (finding.memory.total() > spare_bytes) {
        finding.lacked_memory = true;
        finding.problem = describe_shortage(finding.memory.total(), spare_bytes);
        continue;
      }
      const double start = meter.seconds();
      const CheckedExecutor checked = compile_checked(testbed, device);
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

std::string describe_shortage(std::size_t needed, std::size_t spare) {
  return fmt::format(
      "its own copy of the weights and cache needs {} MB, and {} MB are free beside the CPU's; "
      "a shorter context frees more",
      divide_up<std::size_t>(needed, 1'000'000), spare / 1'000'000);
}

}  // namespace nybble::placement
