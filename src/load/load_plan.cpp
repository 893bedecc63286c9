#include "load/load_plan.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/error.h"
#include "base/machine.h"
#include "checkpoint/folder.h"
#include "devices/auto_placement.h"
#include "encoder/encoder_plan.h"
#include "graph/cache_type.h"
#include "load/generation_settings.h"
#include "load/locate.h"
#include "load/memory_fit.h"
#include "load/model_identity.h"
#include "models/registry.h"
#include "options/callbacks.h"
#include "rounding/lora.h"
#include "rounding/low_bit.h"
#include "rounding/recipe.h"

namespace nybble {
namespace {

void warn_of_requantizing(const Graph& graph, const LoadOptions& options) {
  std::optional<Encoding> coarsest;
  Encoding target;
  for (const Weight& weight : graph.weights()) {
    const std::optional<Encoding> stored = weight.stored_encoding();
    if (!stored || *stored == weight.encoding()) continue;
    if (coarsest && bits_per_weight(*stored) >= bits_per_weight(*coarsest)) continue;
    coarsest = stored;
    target = weight.encoding();
  }
  if (!coarsest) return;
  warn(options,
       fmt::format("this model was saved with matrices in {}; requantizing them to {} keeps any "
                   "earlier rounding, so the original model may give better results",
                   encoding_name(*coarsest), encoding_name(target)));
}

void describe_weights(LoadPlan& plan) {
  const Graph& graph = plan.network.decoder;
  ModelInfo& info = plan.info;
  std::size_t bytes = 0;
  for (const Weight& weight : plan.weights()) {
    if (!is_outlier_weight(weight)) {
      info.parameters += static_cast<std::uint64_t>(weight.rows()) * weight.columns();
    }
    bytes += packed_bytes(weight.encoding(), weight.rows(), weight.columns());
  }
  info.bits_per_weight = 8 * static_cast<double>(bytes) / static_cast<double>(info.parameters);
  for (const auto& [name, values] : plan.checkpoint.used_vectors()) {
    info.parameters += values.size();
  }
  info.low_bit = encoding_name(main_encoding(graph));
  info.layers = plan.network.layers;
  info.hidden_size = graph.token_table().columns();
  info.vocabulary = graph.output_width();
  info.trained_context = plan.network.trained_context;
}

// What lies beside the decoder's executor.
MemoryPlan plan_companions(const LoadPlan& plan, const CompileOptions& decoder) {
  MemoryPlan all =
      placement::combined(plan.vision ? plan.vision->memory(decoder.limits) : MemoryPlan{},
                          plan.draft ? plan.draft->memory(decoder.limits) : MemoryPlan{});
  const std::size_t logits = sizeof(float) * decoder.limits.picked_rows * plan.info.vocabulary;
  all.scratch += plan.draft ? 2 * logits : logits;
  return all;
}

void place_on_device(LoadPlan& plan, const LoadOptions& options) {
  const Graph& graph = plan.network.decoder;
  plan.draft = plan_draft(plan, options);
  if (plan.draft) plan.info.draft = plan.draft->name;
  DeviceRequest& device = plan.device;
  const bool starts_on_cpu = device.prefill == "cpu" && device.decode == "cpu";
  if (!starts_on_cpu || !device.candidates.empty()) {
    plan.identity =
        model_identity(plan.info.folder, graph, plan.adapter) + recipe_identity(options);
  }
  plan.backend = std::make_unique<PlacedBackend>(device, plan.identity, options);
  Capacity wanted = choose_capacity(graph, plan.network.trained_context, options);
  if (device.needs_f16_cache()) wanted.cache = CacheType::f16;
  if (!starts_on_cpu) wanted.may_grow_to = 0;
  const MemoryBudget budget = MemoryBudget::of(options);
  const MemoryFit fit = fit_memory(
      *plan.backend, graph, wanted, budget,
      [&](const CompileOptions& decoder) { return plan_companions(plan, decoder).total(); });
  plan.compile = fit.capacity.compile_options();
  plan.memory_warning = fit.warning;
  plan.memory_refusal = fit.refusal;
  device.wishes.spare_bytes = fit.spare_bytes;
  const placement::Choice choice = expect_placement(plan);

  ModelInfo& info = plan.info;
  const MemoryPlan memory = placement::combined(
      placement::combined(plan.backend->plan(graph, plan.compile), choice.memory),
      plan_companions(plan, plan.compile));
  if (const std::size_t free = available_memory();
      budget.given && fit.refusal.empty() && memory.total() > free) {
    warn(options, fmt::format("max_memory lets the model take {} MB, but only {} MB are free",
                              memory.total() / 1'000'000, free / 1'000'000));
  }
  if (plan.vision) {
    info.vision_device = plan.vision->device;
    info.vision_low_bit = plan.vision->low_bit;
    info.image_tokens = plan.vision->tower->most_tokens;
  }
  info.context = fit.capacity.context;
  info.cache_tokens = plan.compile.limits.pages * kPageTokens;
  info.memory_budget = budget.bytes;
  info.kv_cache = cache_type_name(fit.capacity.cache);
  info.weight_bytes = memory.weights;
  info.cache_bytes = memory.cache;
  info.scratch_bytes = memory.scratch;
  info.prefill_device = choice.prefill;
  info.decode_device = choice.decode;
  info.device_reason = choice.reason;
  info.instruction_set = plan.device.instruction_set;
  info.threads = plan.device.pool->threads();
}

DeviceRequest check_options_and_devices(const LoadOptions& options) {
  check_low_bit_options(options);
  check_recipe_options(options);
  check_capacity_options(options);
  return request_devices(options);
}

void check_use(const Config& config, Use use) {
  const models::Family& family = models::find_family(config);
  if (use == Use::generate && family.encoder) {
    fail(ErrorKind::unsupported,
         "{} is an encoder, which generates no text; use `nybble embed` or `nybble rerank`, or "
         "load it as an encoder",
         family.name);
  }
  if (use == Use::encode && !family.encoder) {
    fail(ErrorKind::unsupported,
         "{} is a family that generates text; embeddings and reranking need an encoder, such as "
         "sentence-transformers/all-MiniLM-L6-v2",
         family.name);
  }
}

// `plan` has its device, checkpoint and folder.
LoadPlan complete(LoadPlan plan, LoadOptions options) {
  const Config& config = plan.checkpoint.config();
  plan.info.family = models::find_family(config).name;
  GenerationSettings generation = read_generation_settings(plan.info.folder, config, options);
  plan.info.sampling = generation.sampling;
  plan.info.stop_tokens = std::move(generation.stop_tokens);

  plan.network = models::build_network(plan.checkpoint, [&](const models::Network& network) {
    plan.vision = plan_vision(plan, network.decoder, options);
  });
  plan.info.chat_sampling = plan.network.encoder ? generation.sampling : generation.chat_sampling;
  check_keep_float(plan.network.decoder, plan.weights(), options);
  options.low_bit = resolve_low_bit(plan.network, options.low_bit);
  choose_encodings(plan.network.decoder, options);
  plan_rounding(plan, options);
  warn_of_requantizing(plan.network.decoder, options);
  add_low_rank_products(plan.network.decoder, plan.checkpoint, options);
  describe_weights(plan);
  (plan.network.encoder ? place_encoder : place_on_device)(plan, options);
  return plan;
}

}  // namespace

void LoadPlan::finish(const OptionalTokenizer& tokenizer, const LoadOptions& options) {
  if (tokenizer.absence_kind == ErrorKind::unsupported) warn(options, tokenizer.absence);
  const bool chats = tokenizer.state && (tokenizer.state->chat_template ||
                                         (vision && vision->tower->has_llava_format));
  if (!chats) info.chat_sampling = info.sampling;

  std::vector<TokenId>& stops = info.stop_tokens;
  if (tokenizer.state) {
    const text::NamedTokens& named = tokenizer.state->vocabulary.named_tokens();
    if (named.eos) stops.push_back(*named.eos);
    stops.insert(stops.end(), named.turn_ends.begin(), named.turn_ends.end());
  }
  if (stops.empty() && network.default_stop_token && !checkpoint.config().is_null("eos_token_id")) {
    stops.push_back(*network.default_stop_token);
  }
  // Some files say -1 for none, or keep the id of a larger vocabulary.
  std::erase_if(stops, [&](TokenId token) { return token < 0 || token >= info.vocabulary; });
  std::ranges::sort(stops);
  stops.erase(std::unique(stops.begin(), stops.end()), stops.end());
}

std::vector<Weight> LoadPlan::weights() const {
  std::vector<Weight> all = network.decoder.weights();
  if (vision) std::ranges::copy(vision->tower->weights(), std::back_inserter(all));
  return all;
}

double LoadPlan::seconds() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count();
}

LoadPlan plan_load(const std::string& model, const LoadOptions& options, Use use) {
  DeviceRequest device = check_options_and_devices(options);
  const std::filesystem::path adapter = locate_adapter(options);
  const std::filesystem::path folder = locate_model(model, Needs::weights, options);
  const auto started = std::chrono::steady_clock::now();
  const Config settings = read_model_config(folder);
  check_use(settings, use);  // a better complaint than one about the weights' format
  auto [config, tensors] = read_model(folder, settings);
  std::optional<VisionSettings> vision = gather_vision(folder, config, tensors, options);
  apply_adapter(adapter, config, tensors);
  warn_of_unused_adapter(folder, options);
  return complete({.started = started,
                   .device = std::move(device),
                   .checkpoint = Checkpoint(config, std::move(tensors), folder.string()),
                   .info = {.folder = folder},
                   .vision_settings = std::move(vision),
                   .adapter = adapter},
                  options);
}

LoadPlan plan_load(const Config& config, Tensors tensors, const LoadOptions& options) {
  check_use(config, Use::generate);
  std::optional<VisionSettings> vision = gather_vision({}, config, tensors, options);
  const std::filesystem::path adapter = locate_adapter(options);
  apply_adapter(adapter, config, tensors);
  return complete({.started = std::chrono::steady_clock::now(),
                   .device = check_options_and_devices(options),
                   .checkpoint = Checkpoint(config, std::move(tensors), "the model in memory"),
                   .borrowed = true,
                   .vision_settings = std::move(vision),
                   .adapter = adapter},
                  options);
}

}  // namespace nybble
