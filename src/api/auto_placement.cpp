#include "api/auto_placement.h"

#include <string>
#include <utility>

#include "api/device_context.h"
#include "api/model_state.h"
#include "backends/openvino/library.h"
#include "backends/openvino/openvino_backend.h"
#include "base/error.h"
#include "nybble/placement.h"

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

Placement public_form(const placement::AutoPlacer::Status& status) {
  return {status.choice.prefill, status.choice.decode, status.choice.reason, status.settled};
}

}  // namespace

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

  if (const auto survey = placement::recall_survey(survey_file_of(plan), request.candidates)) {
    placement::Choice choice = placement::choose(*survey, request.wishes);
    if (!choice.is_cpu_alone()) choice.reason += "; the CPU answers until the others have loaded";
    return choice;
  }
  return {.reason = fmt::format(
              "this model has not been timed on the {}{}{} yet; that happens while it is idle, or "
              "with `nybble devices --check MODEL`",
              request.candidates.front(), request.candidates.size() > 1 ? " and the " : "",
              request.candidates.size() > 1 ? request.candidates.back() : "")};
}

std::unique_ptr<placement::AutoPlacer> start_placer(const LoadPlan& plan,
                                                    placement::StagedExecutor& staged) {
  if (plan.device.candidates.empty()) return nullptr;
  // The engine's pool is taken, and a compile should leave the other cores to requests.
  const auto open = [identity = plan.identity](const std::string& name,
                                               const placement::CancelFlag& cancel) {
    return open_accelerator(name, identity, std::make_shared<ThreadPool>(1), {}, cancel);
  };
  const auto testbed = [graph = plan.network.decoder, options = plan.compile,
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
