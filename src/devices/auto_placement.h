#pragma once

#include <memory>
#include <string>

#include "devices/auto_placer.h"
#include "devices/devices.h"

namespace nybble {

// A default context is at least this long, or there is a warning. It is longer only on the CPU,
// where a page costs nothing until it is used.
inline constexpr int kUsualContext = 8192;

// What `auto` needs to know of a model that has been planned for the CPU.
struct ModelToPlace {
  const Graph& graph;
  Encoding encoding;  // the coarsest of its matrices
  CompileOptions compile;
  std::string identity;
  std::size_t spare_bytes = 0;  // of the host's memory, beside the CPU's plan
};

// What an accelerator beside the CPU is compiled for. It pays for its context up front, so it gets
// at most the usual one, and room for as many contexts as the CPU's cache has.
CompileOptions for_accelerator(CompileOptions cpu);

// Adds what the model means for these devices, such as which of them cannot run it.
placement::Wishes wishes_for(placement::Wishes wishes, const ModelToPlace& model,
                             const DeviceList& devices);

placement::SurveyFile survey_file(const ModelToPlace& model, int threads);

// What `auto` will do, as far as is known without loading a runtime. Takes from the request the
// candidates that cannot run the model, cannot be measured, or would give coarser results.
placement::Choice expect_placement(DeviceRequest& request, const ModelToPlace& model);

// Null if the request has no candidates. `first` is what expect_placement() gave.
std::unique_ptr<placement::AutoPlacer> start_placer(const DeviceRequest& request,
                                                    const ModelToPlace& model,
                                                    placement::Choice first,
                                                    placement::StagedExecutor& staged);

}  // namespace nybble
