#include "vision/vision_plan.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "base/error.h"
#include "devices/device_context.h"
#include "load/load_plan.h"
#include "load/model_identity.h"
#include "models/registry.h"
#include "rounding/lora.h"
#include "rounding/low_bit.h"
#include "rounding/low_bit_names.h"

namespace nybble {
namespace {

// A photograph at Qwen2-VL's own limit would fill two contexts, and take a CPU many minutes.
constexpr int kUsualImageTokens = 2048;
constexpr int kMostImageTokens = 1 << 16;

// `auto` gives floats 8 bits: the tower is a small part of the memory, and 4 change its rows a lot.
// Returns the coarsest.
Encoding choose_tower_encodings(const models::Tower& tower, const LoadOptions& options) {
  const std::optional<LowBit> named = find_low_bit(options.low_bit);
  const Encoding usual = in_groups(Encoding::sym_int8, options.group_size);
  Encoding coarsest = Encoding::f32;
  for (const models::Tower::Stage& stage : tower.stages) {
    for (const Node& node : stage.graph.nodes) {
      const auto* linear = std::get_if<Linear>(&node.op);
      if (linear == nullptr) continue;
      const Weight& weight = linear->weight;
      const bool kept = linear->keeps_floats || is_outlier_weight(weight) ||
                        std::ranges::any_of(options.keep_float, [&](const std::string& part) {
                          return path_contains(weight.name(), part);
                        });
      if (!kept || (named && named->encoding == Encoding::f32)) {
        weight.set_encoding(named ? named_encoding(weight, *named, options.group_size)
                                  : weight.stored_encoding().value_or(usual));
      }
      if (bits_per_weight(weight.encoding()) < bits_per_weight(coarsest))
        coarsest = weight.encoding();
    }
  }
  return coarsest;
}

bool turns_on_axes(const Graph& decoder) {
  return std::ranges::any_of(decoder.nodes, [](const Node& node) {
    const auto* rotate = std::get_if<Rotate>(&node.op);
    return rotate != nullptr && !rotate->rotary.axes.empty();
  });
}

CompileOptions options_of(const models::Tower::Stage& stage, bool exact) {
  return {.limits = {.rows = stage.rows,
                     .picked_rows = stage.picked_rows,
                     .sequences = 1,
                     .context = stage.rows},
          .cache = exact ? CacheType::f32 : CacheType::f16};
}

void open_vision_device(VisionPlan& vision, const VisionSettings& settings, const LoadPlan& plan,
                        const Graph& decoder, const LoadOptions& options) {
  const bool named = !options.vision_device.empty() && options.vision_device != "auto";
  // The NPU's graphs have fixed shapes, and tiles do not.
  const std::string usual = plan.device.prefill == "npu" || plan.device.prefill == "npu-emulated"
                                ? "cpu"
                                : plan.device.prefill;
  vision.device = named ? options.vision_device : usual;
  try {
    vision.pool = request_devices({.low_bit = options.low_bit,
                                   .device = vision.device,
                                   .threads = plan.device.pool->threads()})
                      .pool;
  } catch (const Error& error) {
    fail(error.kind(), "for the vision tower, {}", error.what());
  }
  std::string identity;
  if (!is_our_device(vision.device)) {
    const std::filesystem::path& place =
        settings.origin.empty() ? plan.info.folder : settings.origin;
    identity = model_identity(place, decoder, plan.adapter) + " tower";
    for (const Weight& weight : vision.tower->weights())
      identity += " " + encoding_name(weight.encoding());
  }
  vision.backend = std::make_shared<EncoderDevice>(vision.device, identity, vision.pool, options);
}

}  // namespace

bool VisionPlan::loads_on_demand() const { return is_our_device(device); }

std::size_t VisionPlan::cached_rows(const Limits& decoder) {
  return static_cast<std::size_t>(decoder.pages) * kPageTokens;
}

MemoryPlan VisionPlan::memory(const Limits& decoder) const {
  const auto row_bytes = [](int width) { return sizeof(float) * static_cast<std::size_t>(width); };
  MemoryPlan all{.cache =
                     cached_rows(decoder) * row_bytes(tower->stages.back().graph.output_width())};
  for (const models::Tower::Stage& stage : tower->stages) {
    const MemoryPlan own = backend->plan(stage.graph, options_of(stage, low_bit == "f32"));
    all.weights += own.weights;
    // A run's input, the pixels that it came from, and its output lie outside the executor.
    all.scratch += own.cache + own.scratch + 2 * stage.rows * row_bytes(stage.graph.input_width()) +
                   stage.picked_rows * row_bytes(stage.graph.output_width());
  }
  if (const std::optional<Weight>& table = tower->positions) {
    all.weights += packed_bytes(table->encoding(), table->rows(), table->columns());
  }
  return all;
}

std::vector<std::unique_ptr<Executor>> VisionPlan::compile() const {
  std::vector<std::unique_ptr<Executor>> executors;
  for (const models::Tower::Stage& stage : tower->stages) {
    const std::vector<Weight> weights = stage.graph.weights();
    Weight::allocate_together(weights);
    for (const Weight& weight : weights) weight.pack(*pool);
    executors.push_back(backend->compile(stage.graph, options_of(stage, low_bit == "f32")));
  }
  return executors;
}

std::optional<VisionPlan> plan_vision(const LoadPlan& plan, const Graph& decoder,
                                      const LoadOptions& options) {
  const std::optional<VisionSettings>& settings = plan.vision_settings;
  if (!settings) {
    if (options.vision_device.empty() && options.image_tokens == 0) return std::nullopt;
    fail(ErrorKind::invalid_argument, "{} is for a vision model, and this {} model has no tower",
         options.vision_device.empty() ? "image_tokens" : "the vision device", plan.info.family);
  }
  if (options.image_tokens < 0 || options.image_tokens > kMostImageTokens) {
    fail(ErrorKind::invalid_argument,
         "image_tokens is {}, but must be from 1 to {}, or 0 for the default", options.image_tokens,
         kMostImageTokens);
  }
  const models::Family& family = models::find_family(settings->model);
  if (family.tower == nullptr) settings->model.reject("model_type", "is not a vision family's");
  Checkpoint checkpoint = plan.checkpoint.view(settings->model, {});
  const std::shared_ptr<models::Tower> tower = family.tower(
      checkpoint,
      {.preprocessor = settings->preprocessor,
       .text_width = decoder.token_table().columns(),
       .most_tokens = options.image_tokens > 0 ? options.image_tokens : kUsualImageTokens});
  VisionPlan vision{.tower = tower};
  if (vision.tower->spatial && !turns_on_axes(decoder)) {
    plan.checkpoint.config().reject("mrope_section",
                                    fmt::format("is missing, but {} needs it", family.name));
  }
  vision.low_bit = encoding_name(choose_tower_encodings(*vision.tower, options));
  add_low_rank_products(*tower, checkpoint, options);
  open_vision_device(vision, *settings, plan, decoder, options);
  return vision;
}

}  // namespace nybble
