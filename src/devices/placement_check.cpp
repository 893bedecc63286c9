#include "devices/placement_check.h"

#include <algorithm>

#include "base/error.h"
#include "devices/counters.h"
#include "devices/registry.h"

namespace nybble {
namespace {

constexpr int kQuotedPrompt = 1024;

DeviceCheck public_form(const placement::Finding& finding, bool present) {
  DeviceCheck check{.device = finding.device, .present = present, .problem = finding.problem};
  if (!finding.speed) return check;
  const placement::Speed& speed = *finding.speed;
  check.compile_seconds = finding.compile_seconds;
  check.logit_distance = finding.distance;
  check.prefill_tokens_per_second = kQuotedPrompt / speed.prompt_seconds(kQuotedPrompt);
  check.decode_tokens_per_second = 1 / speed.decode_seconds;
  check.handover_seconds_per_token = speed.handover_seconds;
  check.extra_bytes = finding.memory.total();
  check.prefill_joules_per_token = speed.prompt_joules;
  check.decode_joules_per_token = speed.decode_joules;
  return check;
}

}  // namespace

DeviceList devices_to_check(const DeviceRequest& asked) {
  DeviceList devices;
  if (asked.automatic) {
    devices = registered_devices();
    std::erase_if(devices, [](const Device* device) { return !device->capabilities().automatic; });
  }
  for (const Device* device : {asked.prefill, asked.decode}) {
    if (device == &cpu_device() || std::ranges::count(devices, device) > 0) continue;
    if (!device->capabilities().needs_check) {
      fail(ErrorKind::invalid_argument, "the device {} is not one to check; name another, or none",
           device->name());
    }
    devices.push_back(device);
  }
  return devices;
}

PlacementCheck check_devices(const DeviceList& devices, const DeviceRequest& planned,
                             const ModelToPlace& model, bool context_given,
                             const Reporter& reporter) {
  const int context = model.compile.limits.context;
  if (context < placement::kLeastMeasuredContext) {
    fail(ErrorKind::invalid_argument, "a check needs a context of at least {} tokens, not {}",
         placement::kLeastMeasuredContext, context);
  }
  if (planned.automatic && model.compile.cache == CacheType::f32) {
    fail(ErrorKind::invalid_argument,
         "only the CPU computes in f32, so there is nothing to choose; check with another low-bit "
         "type and an f16 kv-cache");
  }

  std::vector<placement::OpenDevice> opened;
  opened.reserve(devices.size());
  for (const Device* device : devices) {
    opened.push_back(placement::open_device(
        *device, {planned.pool, placement::cache_folder(), model.identity}, reporter));
  }
  // As a load would compile it: a named device gets the whole of a context that is given.
  const CompileOptions compile =
      !planned.automatic && context_given ? model.compile : for_accelerator(model.compile);
  const placement::Survey survey =
      placement::take_survey(placement::make_testbed(model.graph, compile, planned.pool), opened,
                             model.spare_bytes, placement::machine_meter(),
                             [](const placement::Measurement& measure) { return measure([] {}); });

  PlacementCheck check{.devices = {public_form({.device = "cpu", .speed = survey.cpu}, true)},
                       .energy_problem = telemetry::Counters().energy_problem()};
  placement::Survey present{.cpu = survey.cpu};
  DeviceList present_devices;
  for (std::size_t index = 0; index < devices.size(); ++index) {
    const bool is_present = opened[index].backend != nullptr;
    check.devices.push_back(public_form(survey.findings[index], is_present));
    if (!is_present) continue;
    present.findings.push_back(survey.findings[index]);
    present_devices.push_back(devices[index]);
  }
  if (!planned.automatic) return check;

  const placement::Choice choice =
      placement::choose(present, wishes_for(planned.wishes, model, present_devices));
  check.choice = {choice.prefill, choice.decode, choice.reason};
  const placement::SurveyFile file = survey_file(model, planned.pool->threads());
  std::error_code ignored;
  for (const Device* device : devices)
    std::filesystem::remove(file.marker(device->name()), ignored);
  try {
    file.write(survey);
    check.record = file.path();
  } catch (const Error& error) {
    reporter.warn(fmt::format("the measurements could not be recorded: {}", error.what()));
  }
  return check;
}

}  // namespace nybble
