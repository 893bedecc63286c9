#pragma once

#include <memory>
#include <string>
#include <vector>

#include "devices/devices.h"
#include "devices/survey.h"
#include "engine/placement/staged_executor.h"

namespace nybble {

// The devices that a load starts on, as one back end. Each but the CPU and the reference is checked
// against the CPU once it has compiled.
class PlacedBackend final : public Backend {
 public:
  // `identity` is needed only if one of OpenVINO's devices is named.
  PlacedBackend(const DeviceRequest& request, const std::string& identity,
                const LoadOptions& options);

  MemoryPlan plan(const Graph& graph, const CompileOptions& options) const override;

  std::unique_ptr<Executor> compile(const Graph& graph, const CompileOptions& options) override {
    return compile_staged(graph, options);
  }
  std::unique_ptr<placement::StagedExecutor> compile_staged(const Graph& graph,
                                                            const CompileOptions& options);

 private:
  CompileOptions with_windows(const Graph& graph, CompileOptions options) const;

  std::vector<placement::Accelerator> devices_;  // for prefill, then for decode if it is another
  std::shared_ptr<ThreadPool> pool_;
  bool hands_over_;
};

}  // namespace nybble
