#pragma once

#include <memory>
#include <optional>

#include "devices/auto_placement.h"
#include "devices/placed_backend.h"
#include "load/read.h"

// The third stage of a load: decides where a model runs, and with how long a context and cache.
namespace nybble {

struct RunPlan {
  // Throws if the model does not fit in memory, and warns if its context had to be shortened.
  void require_fit(const Reporter& reporter) const;

  // `info` with what the tokenizer adds, for which it waits.
  ModelInfo full_info(const Reporter& reporter) const;

  // What the choice of devices goes by. It refers to this plan.
  ModelToPlace for_devices() const;

  ReadModel model;
  DeviceRequest devices;
  std::unique_ptr<PlacedBackend> backend;
  MemoryFit fit;
  CompileOptions compile;
  std::optional<VisionPlan> vision;
  std::optional<DraftPlan> draft;
  ModelInfo info;
};

// Reads no matrix and changes none, so another model may be running on them. A model that does not
// fit still gets a plan.
RunPlan plan_run(ReadModel model, const LoadSettings& settings);

}  // namespace nybble
