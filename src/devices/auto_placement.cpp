#include "devices/auto_placement.h"

#include <string>
#include <utility>

#include "backends/openvino/library.h"
#include "backends/openvino/openvino_backend.h"
#include "base/error.h"
#include "devices/device_context.h"
#include "load/memory_fit.h"
#include "load/model_state.h"
#include "nybble/placement.h"
#include "rounding/low_bit.h"

namespace nybble {
namespace {

placement::SurveyFile survey_file_of(const LoadPlan& plan) {
  return survey_file(plan.identity, plan.compile.limits.context, plan.device.pool->threads());
}

bool lacks_openvino() {
  try {
    openvino::library();
    return false;
  } catch (const Error&) {
    return true;
  }
}

// Empty if the device multiplies by the CPU's own weights, whose rounding then outweighs any
// difference in arithmetic.
std::string why_coarser(const std::string& device, const Graph& graph) {
  const Encoding encoding = main_encoding(graph);
  if (!is_quantized(encoding)) {
    return fmt::format(
        "it computes in f16, which is coarser than {} weights on the CPU; name it to accept that",
        encoding_name(encoding));
  }
  const std::optional<openvino::Target> target = openvino::find_target(device);
  if (!target || !openvino::requantizes(*target, graph)) return "";
  return "it would round the weights in its own way, which is coarser than the CPU's; name it to "
         "accept that";
}

Placement public_form(const placement::AutoPlacer::Status& status) {
  return {status.choice.prefill, status.choice.decode, status.choice.reason, status.settled};
}

}  // namespace

placement::Wishes wishes_for(const LoadPlan& plan, std::span<const std::string> devices) {
  placement::Wishes wishes = plan.device.wishes;
  wishes.coarser.clear();
  for (const std::string& device : devices) {
    std::string why = why_coarser(device, plan.network.decoder);
    if (!why.empty()) wishes.coarser[device] = std::move(why);
  }
  const int context = for_accelerator(plan.compile).limits.context;
  wishes.device_context = context < plan.compile.limits.context ? context : 0;
  return wishes;
}

placement::Choice expect_placement(LoadPlan& plan) {
  DeviceRequest& request = plan.device;
  if (!request.candidates.empty() && plan.compile.cache == CacheType::f32) {
    request.candidates.clear();
    request.reason = "only the CPU computes in f32";
  }
  if (!request.candidates.empty() &&
      plan.compile.limits.context < placement::kLeastMeasuredContext) {
    request.candidates.clear();
    request.reason = "the context is too short for another device to help";
  }
  if (!request.candidates.empty()) {
    if (std::string obstacle = openvino::obstacle(plan.network.decoder); !obstacle.empty()) {
      request.candidates.clear();
      request.reason = std::move(obstacle);
    }
  }
  if (request.candidates.empty()) return {request.prefill, request.decode, request.reason};

  request.wishes = wishes_for(plan, request.candidates);
  std::erase_if(request.candidates,
                [&](const std::string& device) { return request.wishes.coarser.contains(device); });
  if (request.candidates.empty()) return placement::choose({}, request.wishes);

  if (const auto survey = placement::recall_survey(survey_file_of(plan), request.candidates)) {
    placement::Choice choice = placement::choose(*survey, request.wishes);
    if (!choice.is_cpu_alone()) choice.reason += "; the CPU answers until the others have loaded";
    return choice;
  }
  return {.reason = fmt::format(
              "this model has not been timed on the {}{}{} yet; that happens while it is idle, or "
              "with `nybble devices --check MODEL`{}",
              request.candidates.front(), request.candidates.size() > 1 ? " and the " : "",
              request.candidates.size() > 1 ? request.candidates.back() : "",
              placement::describe_coarser(request.wishes))};
}

std::unique_ptr<placement::AutoPlacer> start_placer(const LoadPlan& plan,
                                                    placement::StagedExecutor& staged) {
  if (plan.device.candidates.empty()) return nullptr;
  // The engine's pool is taken, and a compile should leave the other cores to requests.
  const auto open = [identity = plan.identity](const std::string& name,
                                               const placement::CancelFlag& cancel) {
    // The user's on_warning belongs to the loading thread. What matters here goes in the reason.
    return open_accelerator(name, identity, std::make_shared<ThreadPool>(1),
                            {.on_warning = [](std::string_view) {}}, cancel);
  };
  const auto testbed = [graph = plan.network.decoder, options = for_accelerator(plan.compile),
                        threads = plan.device.pool->threads()] {
    return make_testbed(graph, options, std::make_shared<ThreadPool>(threads));
  };
  const ModelInfo& info = plan.info;
  return std::make_unique<placement::AutoPlacer>(
      staged,
      placement::AutoSetup{.devices = plan.device.candidates,
                           .open = open,
                           .make_testbed = testbed,
                           .lacks_runtime = lacks_openvino,
                           .meter = machine_meter(),
                           .file = survey_file_of(plan),
                           .wishes = plan.device.wishes},
      placement::Choice{info.prefill_device, info.decode_device, info.device_reason});
}

Placement current_placement(const Model& model) {
  if (const auto& placer = Model::State::of(model).placer) return public_form(placer->status());
  const ModelInfo& info = model.info();
  return {info.prefill_device, info.decode_device, info.device_reason};
}

Placement settle_placement(const Model& model) {
  if (const auto& placer = Model::State::of(model).placer) placer->settle();
  return current_placement(model);
}

}  // namespace nybble
