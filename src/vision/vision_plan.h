#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "devices/encoder_device.h"
#include "models/vision/tower.h"
#include "nybble/model.h"
#include "vision/vision_source.h"

namespace nybble {

struct LoadPlan;

// All that can be decided about a vision tower before its matrices are read.
struct VisionPlan {
  std::shared_ptr<const models::Tower> tower;  // with its encodings chosen
  std::string low_bit;
  std::string device;
  std::shared_ptr<ThreadPool> pool;  // its own, since it works beside the engine
  std::shared_ptr<EncoderDevice> backend;

  // The CPU's tower waits for the first image, so that text alone never pays for it.
  bool loads_on_demand() const;

  // Beside a decoder with those limits: the rows of encoded images that are kept, and all that
  // vision holds.
  static std::size_t cached_rows(const Limits& decoder);
  MemoryPlan memory(const Limits& decoder) const;

  // Quantizes the matrices, and gives one executor per stage.
  std::vector<std::unique_ptr<Executor>> compile() const;
};

// `plan` has its checkpoint, device and vision settings. Empty without those, and then throws if an
// option needs a tower.
std::optional<VisionPlan> plan_vision(const LoadPlan& plan, const Graph& decoder,
                                      const LoadOptions& options);

}  // namespace nybble
