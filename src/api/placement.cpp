#include "nybble/placement.h"

#include "devices/placement_check.h"
#include "load/load.h"

namespace nybble {

Placement current_placement(const Model& model) {
  if (const auto& placer = Model::State::of(model).placer) return placer->status();
  const ModelInfo& info = model.info();
  return {info.prefill_device, info.decode_device, info.device_reason};
}

Placement settle_placement(const Model& model) {
  if (const auto& placer = Model::State::of(model).placer) placer->settle();
  return current_placement(model);
}

PlacementCheck check_placement(const std::string& model, const LoadOptions& options) {
  LoadSettings settings = resolve_options(options);
  const DeviceList checked = devices_to_check(settings.devices);
  if (!settings.devices.automatic) settings.devices = DeviceRequest::on_cpu(settings.devices.pool);
  const RunPlan plan = plan_model(model, Use::generate, settings);
  plan.require_fit(settings.reporter);
  return check_devices(checked, plan.devices, plan.for_devices(), settings.capacity.context > 0,
                       settings.reporter);
}

}  // namespace nybble
