#include "load/plan.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/machine.h"
#include "encoder/encoder_windows.h"
#include "graph/cache_type.h"
#include "rounding/low_bit.h"

namespace nybble {
namespace {

// The memory beside the decoder's executor: the vision tower, the draft model and the logits.
MemoryPlan plan_companions(const RunPlan& plan, const Limits& decoder) {
  MemoryPlan all = placement::combined(plan.vision ? plan.vision->memory(decoder) : MemoryPlan{},
                                       plan.draft ? plan.draft->memory(decoder) : MemoryPlan{});
  const std::size_t logits = sizeof(float) * decoder.picked_rows * plan.info.vocabulary;
  all.scratch += plan.draft ? 2 * logits : logits;
  return all;
}

void plan_decoder(RunPlan& plan, const WantedCapacity& wanted, const MemoryBudget& budget,
                  const Reporter& reporter) {
  const Graph& graph = plan.model.graph();
  ModelInfo& info = plan.info;
  if (plan.model.draft) {
    plan.draft = plan_draft(*plan.model.draft, graph, plan.devices, wanted.cache, reporter);
  }
  if (plan.draft) {
    info.draft = plan.draft->draft.name;
    plan.devices.stay_on_cpu("a draft model's gain is known only on the CPU");
  }
  plan.backend = std::make_unique<PlacedBackend>(plan.devices, plan.model.identity, reporter);

  Capacity capacity = choose_capacity(graph, info.trained_context, wanted);
  if (plan.devices.needs_f16_cache()) capacity.cache = CacheType::f16;
  if (!plan.devices.starts_on_cpu()) capacity.may_grow_to = 0;
  plan.fit = fit_memory(*plan.backend, graph, capacity, budget, [&](const Limits& decoder) {
    return plan_companions(plan, decoder).total();
  });
  plan.compile = plan.fit.capacity.compile_options();
  const placement::Choice choice = expect_placement(plan.devices, plan.for_devices());

  const MemoryPlan memory = placement::combined(
      placement::combined(plan.backend->plan(graph, plan.compile), choice.memory),
      plan_companions(plan, plan.compile.limits));
  if (const std::size_t free = available_memory() + plan.model.resident_bytes;
      budget.given && plan.fit.refusal.empty() && memory.total() > free) {
    reporter.warn(fmt::format("max_memory lets the model take {} MB, but only {} MB are free",
                              memory.total() / 1'000'000, free / 1'000'000));
  }
  info.context = plan.fit.capacity.context;
  info.cache_tokens = plan.compile.limits.cache_tokens();
  info.kv_cache = cache_type_name(plan.compile.cache);
  info.weight_bytes = memory.weights;
  info.cache_bytes = memory.cache;
  info.scratch_bytes = memory.scratch;
  info.prefill_device = choice.prefill;
  info.decode_device = choice.decode;
  info.device_reason = choice.reason;
}

void plan_encoder(RunPlan& plan, int context, const MemoryBudget& budget,
                  const Reporter& reporter) {
  const Graph& graph = plan.model.graph();
  ModelInfo& info = plan.info;
  const int longest =
      plan.model.sentence_modules.value().longest_text().value_or(info.trained_context);
  info.context = context > 0 ? context : std::min(longest, info.trained_context);
  info.kv_cache = "no";
  info.chat_sampling = info.sampling;
  const int rows = std::max(info.context, kEncoderStepRows);
  plan.compile.limits = {
      .rows = rows, .picked_rows = rows, .sequences = rows, .context = info.context};

  DeviceRequest& devices = plan.devices;
  devices.decode = devices.prefill;
  devices.stay_on_cpu("an encoder takes another device only by name");
  info.prefill_device = info.decode_device = devices.prefill->name();
  if (devices.automatic) info.device_reason = devices.reason;
  plan.backend = std::make_unique<PlacedBackend>(devices, plan.model.identity, reporter);

  const MemoryPlan memory = plan.backend->plan(graph, plan.compile);
  info.weight_bytes = memory.weights;
  info.scratch_bytes = memory.scratch + sizeof(float) * rows * graph.output_width();
  plan.fit.refusal =
      memory.total() <= budget.bytes
          ? plan.backend->shortage(graph, plan.compile)
          : fmt::format(
                "the model needs {} MB of memory, but {}; try a smaller context or low-bit type",
                memory.total() / 1'000'000, budget.describe());
}

}  // namespace

RunPlan plan_run(ReadModel model, const LoadSettings& settings) {
  const Reporter& reporter = settings.reporter;
  RunPlan plan{.model = std::move(model), .devices = settings.devices};
  ModelInfo& info = plan.info = plan.model.info;
  if (const std::optional<VisionTower>& tower = plan.model.tower) {
    const DeviceRequest devices =
        plan.devices.for_vision(settings.vision_device, settings.weights.exact());
    plan.vision = plan_vision(*tower, devices, plan.model.tower_identity, reporter);
    info.vision_device = devices.prefill->name();
    info.vision_low_bit = encoding_name(tower->encoding);
    info.image_tokens = tower->tower->most_tokens;
  }
  check_context(plan.model.graph(), info.trained_context, settings.capacity.context, reporter);
  const auto budget = MemoryBudget::of(settings.capacity, plan.model.resident_bytes);
  if (plan.model.network.encoder) {
    plan_encoder(plan, settings.capacity.context, budget, reporter);
  } else {
    plan_decoder(plan, settings.capacity, budget, reporter);
  }
  info.memory_budget = budget.bytes;
  info.instruction_set = plan.devices.instruction_set();
  info.threads = plan.devices.pool->threads();
  return plan;
}

void RunPlan::require_fit(const Reporter& reporter) const {
  if (!fit.refusal.empty()) throw Error(ErrorKind::out_of_memory, fit.refusal);
  if (!fit.warning.empty()) reporter.warn(fit.warning);
}

ModelToPlace RunPlan::for_devices() const {
  return {.graph = model.graph(),
          .encoding = main_encoding(model.graph()),
          .compile = compile,
          .identity = model.identity,
          .spare_bytes = fit.spare_bytes};
}

ModelInfo RunPlan::full_info(const Reporter& reporter) const {
  const OptionalTokenizer& tokenizer = model.tokenizer.get();
  if (tokenizer.absence.kind() == ErrorKind::unsupported) reporter.warn(tokenizer.absence.what());
  ModelInfo full = info;
  const bool chats = tokenizer.state && (tokenizer.state->chat_template ||
                                         (vision && vision->tower->has_llava_format));
  if (!chats) full.chat_sampling = full.sampling;

  std::vector<TokenId>& stops = full.stop_tokens;
  if (tokenizer.state) {
    const text::NamedTokens& named = tokenizer.state->vocabulary.named_tokens();
    if (named.eos) stops.push_back(*named.eos);
    stops.insert(stops.end(), named.turn_ends.begin(), named.turn_ends.end());
  }
  const std::optional<TokenId> fallback = model.network.default_stop_token;
  if (stops.empty() && fallback && !model.config.is_null("eos_token_id")) {
    stops.push_back(*fallback);
  }
  // Some files say -1 for none, or keep the id of a larger vocabulary.
  std::erase_if(stops, [&](TokenId token) { return token < 0 || token >= full.vocabulary; });
  std::ranges::sort(stops);
  stops.erase(std::unique(stops.begin(), stops.end()), stops.end());
  return full;
}

}  // namespace nybble
