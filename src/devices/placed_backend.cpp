#include "devices/placed_backend.h"

#include <utility>

#include "devices/device_context.h"
#include "engine/window_pool.h"

namespace nybble {

PlacedBackend::PlacedBackend(const DeviceRequest& request, const std::string& identity,
                             const LoadOptions& options)
    : pool_(request.pool),
      hands_over_(request.prefill != request.decode || !request.candidates.empty()) {
  devices_.push_back(open_device(request.prefill, identity, pool_, options));
  if (request.decode != request.prefill)
    devices_.push_back(open_device(request.decode, identity, pool_, options));
}

// OpenVINO's devices have no window pool, and two named devices need the same pages.
CompileOptions PlacedBackend::with_windows(const Graph& graph, CompileOptions options) const {
  if (devices_.size() == 1 && is_our_device(devices_.front().name)) {
    options.limits = with_window_pool(options.limits, graph.states);
  }
  return options;
}

MemoryPlan PlacedBackend::plan(const Graph& graph, const CompileOptions& options) const {
  // The packed weights are there whatever runs: ours share them, and OpenVINO's devices copy them.
  MemoryPlan all{.weights = graph.weight_bytes()};
  for (const placement::Accelerator& device : devices_) {
    MemoryPlan own = device.backend->plan(graph, with_windows(graph, options));
    if (is_our_device(device.name)) own.weights = 0;
    all = placement::combined(all, own);
  }
  if (hands_over_) all.scratch += placement::HandOver::bytes(graph.states, pool_->threads());
  return all;
}

std::unique_ptr<placement::StagedExecutor> PlacedBackend::compile_staged(
    const Graph& graph, const CompileOptions& options) {
  std::vector<placement::Stage> stages;
  for (const placement::Accelerator& device : devices_) {
    stages.push_back(
        {device.name,
         is_our_device(device.name)
             ? device.backend->compile(graph, with_windows(graph, options))
             : placement::compile_checked(make_testbed(graph, options, pool_), device).executor});
  }
  std::optional<placement::HandOver> handover;
  if (hands_over_) handover.emplace(graph.states, pool_);
  placement::Route route{.prefill = 0, .decode = static_cast<int>(stages.size()) - 1};
  return std::make_unique<placement::StagedExecutor>(std::move(stages), std::move(route),
                                                     std::move(handover));
}

}  // namespace nybble
