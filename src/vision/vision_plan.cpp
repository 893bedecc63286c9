#include "vision/vision_plan.h"

#include <algorithm>
#include <variant>

#include "base/error.h"
#include "models/registry.h"
#include "rounding/lora.h"
#include "rounding/low_bit.h"

namespace nybble {
namespace {

// A photograph at Qwen2-VL's own limit would fill two contexts, and take a CPU many minutes.
constexpr int kUsualImageTokens = 2048;

bool turns_on_axes(const Graph& decoder) {
  return std::ranges::any_of(decoder.nodes, [](const Node& node) {
    const auto* rotate = std::get_if<Rotate>(&node.op);
    return rotate != nullptr && !rotate->rotary.axes.empty();
  });
}

CompileOptions options_of(const models::Tower::Stage& stage, Encoding coarsest) {
  return {.limits = {.rows = stage.rows,
                     .picked_rows = stage.picked_rows,
                     .sequences = 1,
                     .context = stage.rows},
          .cache = coarsest == Encoding::f32 ? CacheType::f32 : CacheType::f16};
}

}  // namespace

VisionTower read_tower(const VisionSettings& settings, const Checkpoint& model,
                       const Graph& decoder, int image_tokens, const WeightSettings& weights,
                       const Reporter& reporter) {
  const models::Family& family = models::find_family(settings.model);
  if (family.tower == nullptr) settings.model.reject("model_type", "is not a vision family's");
  Checkpoint checkpoint = model.view(settings.model, {});
  const std::shared_ptr<models::Tower> tower = family.tower(
      checkpoint, {.preprocessor = settings.preprocessor,
                   .text_width = decoder.token_table().columns(),
                   .most_tokens = image_tokens > 0 ? image_tokens : kUsualImageTokens});
  if (tower->spatial && !turns_on_axes(decoder)) {
    model.config().reject("mrope_section", fmt::format("is missing, but {} needs it", family.name));
  }
  const Encoding coarsest = choose_encodings(*tower, weights);
  add_low_rank_products(*tower, checkpoint, reporter);
  return {tower, coarsest};
}

MemoryPlan VisionPlan::memory(const Limits& decoder) const {
  const auto row_bytes = [](int width) { return sizeof(float) * static_cast<std::size_t>(width); };
  MemoryPlan all{.cache =
                     cached_rows(decoder) * row_bytes(tower->stages.back().graph.output_width())};
  for (const models::Tower::Stage& stage : tower->stages) {
    const MemoryPlan own = backend->plan(stage.graph, options_of(stage, encoding));
    all.weights += own.weights;
    // A run's input, the pixels that it came from, and its output lie outside the executor.
    all.scratch += own.cache + own.scratch + 2 * stage.rows * row_bytes(stage.graph.input_width()) +
                   stage.picked_rows * row_bytes(stage.graph.output_width());
  }
  if (tower->positions) all.weights += tower->positions->packed_bytes();
  return all;
}

std::vector<std::unique_ptr<Executor>> VisionPlan::compile() const {
  std::vector<std::unique_ptr<Executor>> executors;
  for (const models::Tower::Stage& stage : tower->stages) {
    const std::vector<Weight> weights = stage.graph.weights();
    Weight::allocate_together(weights);
    for (const Weight& weight : weights) weight.pack(*devices.pool);
    executors.push_back(backend->compile(stage.graph, options_of(stage, encoding)));
  }
  return executors;
}

VisionPlan plan_vision(const VisionTower& tower, const DeviceRequest& devices, std::string identity,
                       const Reporter& reporter) {
  identity += " tower";
  for (const Weight& weight : tower.tower->weights()) {
    identity += " " + encoding_name(weight.encoding());
  }
  VisionPlan plan{tower, devices};
  // The caller's callbacks are gone by the time of the first image.
  plan.backend = std::make_shared<PlacedBackend>(devices, identity,
                                                 plan.loads_on_demand() ? Reporter() : reporter);
  return plan;
}

}  // namespace nybble
