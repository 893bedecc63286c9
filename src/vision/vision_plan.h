#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "devices/placed_backend.h"
#include "models/vision/tower.h"
#include "options/reporter.h"
#include "rounding/weight_settings.h"
#include "vision/vision_source.h"

namespace nybble {

// A vision tower whose encodings are chosen. Its matrices are not read yet.
struct VisionTower {
  std::shared_ptr<const models::Tower> tower;
  Encoding encoding;  // the coarsest of its matrices
};

// Builds the tower that feeds `decoder`. `image_tokens` is as in LoadOptions.
VisionTower read_tower(const VisionSettings& settings, const Checkpoint& model,
                       const Graph& decoder, int image_tokens, const WeightSettings& weights,
                       const Reporter& reporter);

// A tower on its device.
struct VisionPlan : VisionTower {
  // On the CPU the tower waits for the first image, so that text alone never pays for it.
  bool loads_on_demand() const { return !devices.needs_identity(); }

  // How many rows of encoded images are kept beside a decoder with those limits.
  static std::size_t cached_rows(const Limits& decoder) { return decoder.cache_tokens(); }

  // The tower's memory, with those rows.
  MemoryPlan memory(const Limits& decoder) const;

  // Quantizes the matrices, and gives one executor per stage.
  std::vector<std::unique_ptr<Executor>> compile() const;

  DeviceRequest devices;  // with a thread pool of its own, since it works beside the engine
  std::shared_ptr<PlacedBackend> backend;
};

// Changes no weight, so it may be called for a tower that is in use. `devices` comes from
// DeviceRequest::for_vision(). `identity` is that of the tower's files, if the devices need one.
VisionPlan plan_vision(const VisionTower& tower, const DeviceRequest& devices, std::string identity,
                       const Reporter& reporter);

}  // namespace nybble
