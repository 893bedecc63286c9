#include "backends/openvino/openvino_devices.h"

#include <algorithm>

#include "backends/openvino/device_list.h"
#include "backends/openvino/library.h"
#include "backends/openvino/lowering.h"
#include "base/accelerators.h"
#include "base/error.h"

namespace nybble::openvino {
namespace {

Capabilities capabilities_of(Target target) {
  const bool stand_in = is_stand_in(target);
  const bool fixed = has_static_shapes(target);
  Capabilities capabilities{.computes_f32 = stand_in,
                            .takes_transforms = !fixed,
                            .own_group_size = fixed ? 128 : 0,
                            .row_cost = fixed ? RowCost::padded : RowCost::unknown,
                            .automatic = !stand_in,
                            .for_testing = stand_in,
                            .is_gpu = target == Target::gpu};
  if (stand_in) capabilities.cache_types.push_back(CacheType::f32);
  return capabilities;
}

BackendOptions backend_options(const DeviceSettings& settings) {
  return {.cache_folder = settings.cache_folder.empty() ? "" : settings.cache_folder / "openvino",
          .model_identity = settings.model_identity,
          .on_progress = settings.on_progress,
          .on_warning = settings.on_warning,
          .cancel = settings.cancel};
}

class TargetDevice final : public Device {
 public:
  explicit TargetDevice(Target target)
      : Device(std::string(target_name(target)), capabilities_of(target)), target_(target) {}

  DeviceStatus probe() const override {
    const Availability found = openvino::probe(target_);
    DeviceStatus status{.description = found.full_name, .pci_address = found.pci_address};
    if (is_stand_in(target_)) {
      status.description = fmt::format("the {}'s graph, computed on the CPU",
                                       has_static_shapes(target_) ? "NPU" : "GPU");
    }
    if (found.available) {
      status.driver =
          found.driver + (found.driver.empty() ? "" : ", ") + "OpenVINO " + found.runtime;
    } else {
      status.problem = found.reason + (found.remedy.empty() ? "" : "; ") + found.remedy;
    }
    return status;
  }

  std::unique_ptr<Backend> open(const DeviceSettings& settings) const override {
    return make_openvino_backend(target_, settings.pool, backend_options(settings));
  }

  bool seems_present() const override {
    const IntelDevices present = find_intel_devices("/", sysfs_folder());
    return is_stand_in(target_) || (target_ == Target::gpu ? present.gpu : present.npu);
  }

  std::string refuses(const Graph& graph) const override {
    try {
      lower(graph, CacheType::f16, false);
      return "";
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::unsupported) throw;
      return error.what();
    }
  }

  bool requantizes(const Graph& graph) const override {
    return std::ranges::any_of(graph.nodes, [&](const Node& node) {
      const auto* op = std::get_if<Linear>(&node.op);
      return op != nullptr && choose_form(op->weight, has_static_shapes(target_)).requantized;
    });
  }

  bool lacks_runtime() const override {
    try {
      library();
      return false;
    } catch (const Error&) {
      return true;
    }
  }

  bool compiled_before(const Graph& graph, const CompileOptions& options,
                       const DeviceSettings& settings) const override {
    return is_cached(target_, graph, options, backend_options(settings));
  }

 private:
  Target target_;
};

}  // namespace
}  // namespace nybble::openvino

nybble::DeviceList nybble::openvino_devices() {
  using openvino::Target;
  using openvino::TargetDevice;
  return {&permanent<TargetDevice, Target::gpu>(), &permanent<TargetDevice, Target::npu>(),
          &permanent<TargetDevice, Target::openvino_cpu>(),
          &permanent<TargetDevice, Target::npu_emulated>()};
}
