#include "devices/auto_placement.h"

#include <algorithm>
#include <string>
#include <utility>

#include "base/checked.h"
#include "base/error.h"

namespace nybble {
namespace {

// Empty if the device multiplies by the CPU's own codes, whose rounding then outweighs any
// difference in arithmetic.
std::string why_left_out(const Device& device, const ModelToPlace& model) {
  if (std::string refusal = device.refuses(model.graph); !refusal.empty()) return refusal;
  if (!is_quantized(model.encoding) && !device.capabilities().computes_f32) {
    return fmt::format(
        "it computes in f16, which is coarser than {} weights on the CPU; name it to accept that",
        encoding_name(model.encoding));
  }
  if (!device.requantizes(model.graph)) return "";
  return "it would round the weights in its own way, which is coarser than the CPU's; name it to "
         "accept that";
}

}  // namespace

CompileOptions for_accelerator(CompileOptions cpu) {
  Limits& limits = cpu.limits;
  const int contexts = limits.whole_contexts();
  limits.context = std::min(limits.context, kUsualContext);
  int& pages = limits.pages[CachePool::full];
  pages = std::min(pages, contexts * divide_up(limits.context, kPageTokens));
  return cpu;
}

placement::Wishes wishes_for(placement::Wishes wishes, const ModelToPlace& model,
                             const DeviceList& devices) {
  wishes.spare_bytes = model.spare_bytes;
  wishes.left_out.clear();
  for (const Device* device : devices) {
    std::string why = why_left_out(*device, model);
    if (!why.empty()) wishes.left_out[device->name()] = std::move(why);
  }
  wishes.device_context = model.compile.limits.context > kUsualContext ? kUsualContext : 0;
  return wishes;
}

placement::SurveyFile survey_file(const ModelToPlace& model, int threads) {
  const std::filesystem::path folder = placement::cache_folder();
  if (folder.empty()) return {};
  return {
      folder / "placement",
      fmt::format("{}\n{}\n{} threads, {} tokens", model.identity, cpu_device().probe().description,
                  threads, placement::measured_context(model.compile.limits.context))};
}

placement::Choice expect_placement(DeviceRequest& request, const ModelToPlace& model) {
  if (model.compile.cache == CacheType::f32) request.stay_on_cpu("only the CPU computes in f32");
  if (model.compile.limits.context < placement::kLeastMeasuredContext) {
    request.stay_on_cpu("the context is too short for another device to help");
  }
  DeviceList& candidates = request.candidates;
  if (std::ranges::all_of(candidates, [&](const Device* device) {
        return !device->refuses(model.graph).empty();
      })) {
    if (!candidates.empty()) request.stay_on_cpu(candidates.front()->refuses(model.graph));
    return {request.prefill->name(), request.decode->name(), request.reason};
  }

  request.wishes = wishes_for(request.wishes, model, candidates);
  std::erase_if(candidates, [&](const Device* device) {
    return request.wishes.left_out.contains(device->name());
  });
  if (candidates.empty()) return placement::choose({}, request.wishes);

  const placement::SurveyFile file = survey_file(model, request.pool->threads());
  if (const auto survey = placement::recall_survey(file, candidates)) {
    placement::Choice choice = placement::choose(*survey, request.wishes);
    if (!choice.is_cpu_alone()) choice.reason += "; the CPU answers until the others have loaded";
    return choice;
  }
  std::string names;
  for (const Device* device : candidates) {
    names += (names.empty() ? "the " : " and the ") + device->name();
  }
  return {.reason = fmt::format(
              "this model has not been timed on {} yet; that happens while it is idle, or with "
              "`nybble devices --check MODEL`{}",
              names, placement::describe_left_out(request.wishes))};
}

std::unique_ptr<placement::AutoPlacer> start_placer(const DeviceRequest& request,
                                                    const ModelToPlace& model,
                                                    placement::Choice first,
                                                    placement::StagedExecutor& staged) {
  if (request.candidates.empty()) return nullptr;
  const int threads = request.pool->threads();
  const auto testbed = [graph = model.graph, options = for_accelerator(model.compile), threads] {
    return placement::make_testbed(graph, options, std::make_shared<ThreadPool>(threads));
  };
  // The engine's pool is taken, and a compile should leave the other cores to requests.
  const auto one_thread = std::make_shared<ThreadPool>(1);
  return std::make_unique<placement::AutoPlacer>(
      staged,
      placement::AutoSetup{.devices = request.candidates,
                           .settings = {one_thread, placement::cache_folder(), model.identity},
                           .make_testbed = testbed,
                           .meter = placement::machine_meter(),
                           .file = survey_file(model, threads),
                           .wishes = request.wishes},
      std::move(first));
}

}  // namespace nybble
