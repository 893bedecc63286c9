#include "devices/placed_backend.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "engine/window_pool.h"

namespace nybble {

PlacedBackend::PlacedBackend(const DeviceRequest& request, const std::string& identity,
                             const Reporter& reporter)
    : pool_(request.pool),
      hands_over_(request.prefill != request.decode || !request.candidates.empty()) {
  const auto open = [&](const Device& device) {
    devices_.push_back(
        placement::open_device(device, {pool_, placement::cache_folder(), identity}, reporter));
    if (!devices_.back().backend) throw Error(ErrorKind::device, devices_.back().status.problem);
  };
  open(*request.prefill);
  if (request.decode != request.prefill) open(*request.decode);
}

// Two named devices need the same pages, so only a lone one gets a window pool.
CompileOptions PlacedBackend::with_windows(const Graph& graph, CompileOptions options) const {
  if (devices_.size() == 1 && devices_.front().device->capabilities().window_pool) {
    options.limits = with_window_pool(options.limits, graph.states);
  }
  return options;
}

placement::MemoryUse PlacedBackend::memory_use(const Graph& graph,
                                               const CompileOptions& options) const {
  placement::MemoryUse use;
  for (const placement::OpenDevice& opened : devices_) {
    if (const std::string why = opened.device->refuses(graph); !why.empty()) {
      throw Error(ErrorKind::unsupported, why);
    }
    MemoryPlan own = opened.backend->plan(graph, with_windows(graph, options));
    if (opened.device->capabilities().shares_weights) own.weights = 0;
    use.add(opened.name(), opened.status.own_memory, own);
  }
  return use;
}

MemoryPlan PlacedBackend::plan(const Graph& graph, const CompileOptions& options) const {
  MemoryPlan host = memory_use(graph, options).host();
  // The packed weights stay on the host whatever runs them, since devices share or copy them.
  host.weights += graph.weight_bytes();
  if (hands_over_) host.scratch += placement::HandOver::bytes(graph.states, pool_->threads());
  return host;
}

std::string PlacedBackend::shortage(const Graph& graph, const CompileOptions& options) const {
  const bool all_on_host = std::ranges::none_of(
      devices_, [](const auto& opened) { return opened.status.own_memory.has_value(); });
  return all_on_host ? "" : memory_use(graph, options).shortage();
}

std::unique_ptr<Executor> PlacedBackend::compile_on(const placement::OpenDevice& device,
                                                    const Graph& graph,
                                                    const CompileOptions& options) const {
  const CompileOptions own = with_windows(graph, options);
  if (device.status.own_memory) {
    // Probed again, since another part of the model may have taken some of it after the plan.
    placement::MemoryUse use;
    use.add(device.name(), device.device->probe().own_memory, device.backend->plan(graph, own));
    if (!use.shortage().empty()) throw Error(ErrorKind::out_of_memory, use.shortage());
  }
  if (!device.device->capabilities().needs_check) return device.backend->compile(graph, own);
  return device.compile_checked(placement::make_testbed(graph, own, pool_)).executor;
}

std::unique_ptr<placement::StagedExecutor> PlacedBackend::compile_staged(
    const Graph& graph, const CompileOptions& options) {
  std::vector<placement::Stage> stages;
  for (const placement::OpenDevice& opened : devices_) {
    stages.push_back({opened.name(), compile_on(opened, graph, options),
                      opened.device->capabilities().row_cost});
  }
  std::optional<placement::HandOver> handover;
  if (hands_over_) handover.emplace(graph.states, pool_);
  placement::Route route{.prefill = 0, .decode = static_cast<int>(stages.size()) - 1};
  return std::make_unique<placement::StagedExecutor>(std::move(stages), std::move(route),
                                                     std::move(handover));
}

}  // namespace nybble
