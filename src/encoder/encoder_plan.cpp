#include "encoder/encoder_plan.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "devices/device_context.h"
#include "devices/encoder_device.h"
#include "load/memory_fit.h"
#include "load/model_identity.h"

namespace nybble {
namespace {

void refuse_options_for_generating(const LoadOptions& options, std::string_view family) {
  const LoadOptions usual;
  for (const auto& [given, name] :
       {std::pair(options.kv_cache != usual.kv_cache, "kv_cache"),
        {options.cache_tokens != 0, "cache_tokens"},
        {!options.decode_device.empty(), "decode_device"},
        {options.prefer != usual.prefer, "prefer"},
        {!options.chat_template.empty(), "chat_template"},
        {options.calibrate || !options.calibration_text.empty(), "calibrate"},
        {!options.mmproj.empty(), "mmproj"},
        {options.image_tokens != 0, "image_tokens"},
        {!options.draft.empty(), "draft"},
        {options.speculative, "speculative"},
        {!options.vision_device.empty(), "vision_device"}}) {
    if (!given) continue;
    fail(ErrorKind::invalid_argument,
         "the option {} is for models that generate, and {} is an encoder; leave it out", name,
         family);
  }
}

}  // namespace

void place_encoder(LoadPlan& plan, const LoadOptions& options) {
  const Graph& graph = plan.network.decoder;
  ModelInfo& info = plan.info;
  refuse_options_for_generating(options, info.family);
  check_context(graph, info.trained_context, options);
  plan.sentence_modules.emplace(info.folder, plan.checkpoint.config(), info.hidden_size);
  const int longest = plan.sentence_modules->longest_text().value_or(info.trained_context);
  info.context = options.context > 0 ? options.context : std::min(longest, info.trained_context);
  info.vocabulary = graph.token_table().rows();
  info.kv_cache = "no";
  const int rows = std::max(info.context, kEncoderStepRows);
  plan.compile.limits = {
      .rows = rows, .picked_rows = rows, .sequences = rows, .context = info.context};

  const DeviceRequest& device = plan.device;
  info.prefill_device = info.decode_device = device.prefill;
  if (options.device == "auto" && options.prefill_device.empty()) {
    info.device_reason =
        device.candidates.empty() ? device.reason : "an encoder takes another device only by name";
  }
  info.instruction_set = device.instruction_set;
  info.threads = device.pool->threads();
  if (!is_our_device(device.prefill))
    plan.identity = model_identity(info.folder, graph, plan.adapter);

  const MemoryPlan memory =
      EncoderDevice(device.prefill, plan.identity, device.pool, options).plan(graph, plan.compile);
  info.weight_bytes = memory.weights;
  info.scratch_bytes = memory.scratch + sizeof(float) * rows * graph.output_width();
  const MemoryBudget budget = MemoryBudget::of(options);
  info.memory_budget = budget.bytes;
  if (memory.total() > budget.bytes) {
    plan.memory_refusal = fmt::format(
        "the model needs {} MB of memory, but {}; try a smaller context or low-bit type",
        memory.total() / 1'000'000, budget.describe());
  }
}

}  // namespace nybble
