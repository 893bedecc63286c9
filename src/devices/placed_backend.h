#pragma once

#include <memory>
#include <string>
#include <vector>

#include "devices/devices.h"
#include "engine/placement/staged_executor.h"

namespace nybble {

// The devices that a load starts on, as one back end. Compiling throws if a device's own memory is
// too small, or if it needs the logit check and fails it.
class PlacedBackend final : public Backend {
 public:
  // `identity` may be empty unless request.needs_identity().
  PlacedBackend(const DeviceRequest& request, const std::string& identity,
                const Reporter& reporter);

  // Counts only the host's memory. Throws if a device cannot run the graph.
  MemoryPlan plan(const Graph& graph, const CompileOptions& options) const override;

  // Names a device whose own memory is too small, with the sizes. Empty if there is none.
  std::string shortage(const Graph& graph, const CompileOptions& options) const;

  // On the prefill device alone, for an encoder, a vision tower or a draft model.
  std::unique_ptr<Executor> compile(const Graph& graph, const CompileOptions& options) override {
    return compile_on(devices_.front(), graph, options);
  }

  std::unique_ptr<placement::StagedExecutor> compile_staged(const Graph& graph,
                                                            const CompileOptions& options);

 private:
  CompileOptions with_windows(const Graph& graph, CompileOptions options) const;
  placement::MemoryUse memory_use(const Graph& graph, const CompileOptions& options) const;
  std::unique_ptr<Executor> compile_on(const placement::OpenDevice& device, const Graph& graph,
                                       const CompileOptions& options) const;

  std::vector<placement::OpenDevice> devices_;  // for prefill, then for decode if it is another
  std::shared_ptr<ThreadPool> pool_;
  bool hands_over_;
};

}  // namespace nybble
