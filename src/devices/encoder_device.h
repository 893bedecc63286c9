#pragma once

#include <memory>
#include <string>

#include "devices/survey.h"
#include "nybble/model.h"

namespace nybble {

// Short texts share an encoder's step, up to this many tokens. More is no faster.
inline constexpr int kEncoderStepRows = 256;

// One device for a graph without state: a text encoder or a vision tower.
class EncoderDevice final : public Backend {
 public:
  // `name` is a device's, not "auto". `identity` is needed only for one of OpenVINO's.
  EncoderDevice(const std::string& name, const std::string& identity,
                const std::shared_ptr<ThreadPool>& pool, const LoadOptions& options);

  MemoryPlan plan(const Graph& graph, const CompileOptions& options) const override;

  // Throws if an accelerator's results differ from the CPU's by more than rounding.
  std::unique_ptr<Executor> compile(const Graph& graph, const CompileOptions& options) override;

 private:
  placement::Accelerator device_;
  std::shared_ptr<ThreadPool> pool_;
};

}  // namespace nybble
