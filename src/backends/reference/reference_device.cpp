#include "backends/reference/reference_device.h"

#include "backends/reference/reference_backend.h"

namespace nybble {
namespace {

class ReferenceDevice final : public Device {
 public:
  ReferenceDevice()
      : Device("reference", {.cache_types = {CacheType::f16, CacheType::f32},
                             .computes_f32 = true,
                             .window_pool = true,
                             .compacts = true,
                             .shares_weights = true,
                             .needs_check = false,
                             .for_testing = true}) {}

  DeviceStatus probe() const override {
    return {.description = "the plain definition of each op, in scalar f32"};
  }

  std::unique_ptr<Backend> open(const DeviceSettings& settings) const override {
    return make_reference_backend(settings.pool);
  }
};

}  // namespace

const Device& reference_device() { return permanent<ReferenceDevice>(); }

}  // namespace nybble
