#include "devices/open_device.h"

#include <utility>

#include "backends/cpu/cpu_device.h"
#include "base/error.h"
#include "base/user_folders.h"
#include "devices/agreement.h"
#include "devices/compile_marker.h"
#include "graph/row_error.h"

namespace nybble::placement {

std::filesystem::path cache_folder() {
  const std::optional<std::filesystem::path> folder = user_cache_folder();
  return folder ? *folder / "nybble" : "";
}

Testbed make_testbed(const Graph& graph, const CompileOptions& options,
                     const std::shared_ptr<ThreadPool>& pool) {
  return {graph, options, pool, cpu_device().open({.pool = pool})};
}

CheckedExecutor OpenDevice::compile_checked(const Testbed& testbed) const {
  const Graph& graph = testbed.graph;
  const std::unique_ptr<Executor> cpu = testbed.cpu->compile(
      graph, {agreement_limits(testbed.options.limits.context), testbed.options.cache});
  HandOver handover(graph.states, testbed.pool);
  const double limit = device->requantizes(graph) ? kRequantizedDistance : kRoundingDistance;
  const auto check = [&](std::unique_ptr<Executor> executor) {
    const double distance = check_agreement(graph, name(), *executor, *cpu, handover, limit);
    return CheckedExecutor{std::move(executor), distance};
  };

  const CompileMarker compiling(marker);
  std::unique_ptr<Executor> executor = backend->compile(graph, testbed.options);
  try {
    return check(std::move(executor));
  } catch (const RowError&) {
    if (!compiled_before(testbed)) throw;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::device || !compiled_before(testbed)) throw;
  }
  // A graph can come back from the device's cache whole, and yet compute wrongly.
  settings.on_warning(name() + " failed its check, so it is compiled again without the cache");
  DeviceSettings afresh = settings;
  afresh.cache_folder.clear();
  return check(device->open(afresh)->compile(graph, testbed.options));
}

OpenDevice open_device(const Device& device, DeviceSettings settings, const Reporter& reporter) {
  settings.on_warning = [reporter](const std::string& message) { reporter.warn(message); };
  settings.on_progress = [reporter, name = device.name()](int done, int total) {
    reporter.report({.stage = Progress::Stage::compile,
                     .item = name,
                     .done = static_cast<std::uint64_t>(done),
                     .total = static_cast<std::uint64_t>(total)});
  };
  // Probing the CPU would only add to the start-up time.
  OpenDevice opened{.device = &device,
                    .status = &device == &cpu_device() ? DeviceStatus{} : device.probe(),
                    .settings = std::move(settings)};
  if (opened.status.problem.empty()) opened.backend = device.open(opened.settings);
  return opened;
}

}  // namespace nybble::placement
