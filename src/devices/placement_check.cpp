#include <algorithm>

#include "base/error.h"
#include "devices/auto_placement.h"
#include "devices/counters.h"
#include "devices/device_context.h"
#include "load/load_plan.h"
#include "load/memory_fit.h"
#include "load/model_identity.h"
#include "nybble/placement.h"
#include "options/callbacks.h"
#include "rounding/recipe.h"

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

// Those other than the CPU. Throws as a load would.
std::vector<std::string> named_devices(const LoadOptions& options) {
  const DeviceRequest request = request_devices(options);
  std::vector<std::string> names;
  for (const std::string& name : {request.prefill, request.decode}) {
    if (name == "reference") {
      fail(ErrorKind::invalid_argument,
           "the device reference is not one to check; name another, or none");
    }
    if (name != "cpu" && std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return names;
}

}  // namespace

PlacementCheck check_placement(const std::string& model, const LoadOptions& options) {
  std::vector<std::string> names = named_devices(options);
  const bool for_auto =
      options.device == "auto" && options.prefill_device.empty() && options.decode_device.empty();
  if (for_auto) names = {"gpu", "npu"};

  LoadOptions on_cpu = options;
  on_cpu.device = on_cpu.prefill_device = on_cpu.decode_device = for_auto ? "auto" : "cpu";
  on_cpu.prefer = for_auto ? options.prefer : "speed";
  const LoadPlan plan = plan_load(model, on_cpu, Use::generate);
  if (!plan.memory_refusal.empty()) throw Error(ErrorKind::out_of_memory, plan.memory_refusal);
  if (!plan.memory_warning.empty()) warn(options, plan.memory_warning);
  const int context = plan.compile.limits.context;
  if (context < placement::kLeastMeasuredContext) {
    fail(ErrorKind::invalid_argument, "a check needs a context of at least {} tokens, not {}",
         placement::kLeastMeasuredContext, context);
  }
  if (for_auto && plan.compile.cache == CacheType::f32) {
    fail(ErrorKind::invalid_argument,
         "only the CPU computes in f32, so there is nothing to choose; check with another low-bit "
         "type and an f16 kv-cache");
  }

  const Graph& graph = plan.network.decoder;
  const std::string identity =
      model_identity(plan.info.folder, graph, plan.adapter) + recipe_identity(options);
  std::vector<placement::Accelerator> devices;
  devices.reserve(names.size());
  for (const std::string& name : names) {
    devices.push_back(open_accelerator(name, identity, plan.device.pool, options));
  }
  // As a load would compile it: a named device gets the whole of a context that is given.
  const CompileOptions compile =
      !for_auto && options.context > 0 ? plan.compile : for_accelerator(plan.compile);
  const placement::Survey survey = placement::take_survey(
      make_testbed(graph, compile, plan.device.pool), devices, plan.device.wishes.spare_bytes,
      machine_meter(), [](const placement::Measurement& measure) { return measure([] {}); });

  PlacementCheck check{.devices = {public_form({.device = "cpu", .speed = survey.cpu}, true)},
                       .energy_problem = telemetry::Counters().energy_problem()};
  placement::Survey present{.cpu = survey.cpu};
  std::vector<std::string> present_names;
  for (std::size_t index = 0; index < devices.size(); ++index) {
    const bool opened = devices[index].backend != nullptr;
    check.devices.push_back(public_form(survey.findings[index], opened));
    if (!opened) continue;
    present.findings.push_back(survey.findings[index]);
    present_names.push_back(names[index]);
  }
  if (!for_auto) return check;

  const placement::Choice choice = placement::choose(present, wishes_for(plan, present_names));
  check.choice = {choice.prefill, choice.decode,
                  present.findings.empty() ? "the only device that can be used" : choice.reason};
  const placement::SurveyFile file = survey_file(identity, context, plan.device.pool->threads());
  std::error_code ignored;
  for (const std::string& name : names) std::filesystem::remove(file.marker(name), ignored);
  try {
    file.write(survey);
    check.record = file.path();
  } catch (const Error& error) {
    warn(options, fmt::format("the measurements could not be recorded: {}", error.what()));
  }
  return check;
}

}  // namespace nybble
