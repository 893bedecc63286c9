#include "backends/cpu/cpu_device.h"

#include <fmt/core.h>

#include "backends/cpu/cpu_backend.h"
#include "base/machine.h"

namespace nybble {
namespace {

class CpuDevice final : public Device {
 public:
  CpuDevice()
      : Device("cpu", {.cache_types = {CacheType::f16, CacheType::f32, CacheType::int8,
                                       CacheType::fp8, CacheType::int4},
                       .computes_f32 = true,
                       .window_pool = true,
                       .compacts = true,
                       .shares_weights = true,
                       .row_cost = RowCost::known,
                       .needs_check = false}) {}

  DeviceStatus probe() const override {
    return {.description = fmt::format("{} ({})", processor_name(), isa_name(preferred_isa()))};
  }

  std::unique_ptr<Backend> open(const DeviceSettings& settings) const override {
    return make_cpu_backend(settings.pool, preferred_isa());
  }
};

}  // namespace

const Device& cpu_device() { return permanent<CpuDevice>(); }

}  // namespace nybble
