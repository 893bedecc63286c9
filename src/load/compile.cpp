#include "load/compile.h"

#include <algorithm>
#include <chrono>
#include <iterator>
#include <utility>

#include "base/error.h"
#include "prompt/tools/reply_planner.h"
#include "rounding/calibration_text.h"

namespace nybble {
namespace {

std::vector<Weight> engine_weights(const RunPlan& plan) {
  std::vector<Weight> weights = plan.model.graph().weights();
  if (plan.draft) std::ranges::copy(plan.draft->draft.graph.weights(), std::back_inserter(weights));
  return weights;
}

// Tensors in memory are only lent, and must not be read once the model is loaded.
bool is_borrowed(const ReadModel& model) { return model.info.folder.empty(); }

// Returns the bytes that this took. A matrix that is stored as it is wanted is only mapped.
std::size_t pack_weights(const RunPlan& plan, const Reporter& reporter) {
  const std::vector<Weight> weights = engine_weights(plan);
  const auto work = [](const Weight& weight) {
    return weight.is_mapped() ? 0 : weight.packed_bytes();
  };
  Progress progress{.stage = Progress::Stage::quantize};
  for (const Weight& weight : weights) progress.total += work(weight);
  if (progress.total > 0) reporter.report(progress);

  Weight::allocate_together(weights);
  const auto& tokenizer = plan.model.tokenizer;
  for (const Weight& weight : weights) {
    // A damaged tokenizer ends the load now, not after the last matrix.
    if (tokenizer.wait_for(std::chrono::seconds(0)) == std::future_status::ready) tokenizer.get();
    const std::size_t bytes = work(weight);
    weight.pack(*plan.devices.pool);
    // The copy of a float matrix serves every later reader, so a file that has only such matrices,
    // as an adapter's does, is unmapped and may be overwritten.
    if (is_borrowed(plan.model) || !is_quantized(weight.encoding())) weight.drop_source();
    progress.done += bytes;
    if (bytes > 0) reporter.report(progress);
  }
  return progress.total;
}

EngineSpec model_engine_spec(const Model::State& state) {
  EngineSpec spec = engine_spec(state.graph());
  if (const auto& draft = state.model.draft) {
    spec.costs = speculation::Costs::of(state.graph(), &draft->graph);
  }
  spec.sampling = state.info.sampling;
  spec.chat_sampling = state.info.chat_sampling;
  spec.files = state.files;
  spec.stop_tokens = state.info.stop_tokens;
  if (const auto tokenizer = state.tokenizer.state) {
    // Heads are often padded to a round size, with rows that no token has.
    spec.emitted_tokens = static_cast<int>(
        std::min(tokenizer->vocabulary.size(), static_cast<std::size_t>(spec.logits_width)));
    spec.detokenizer = [tokenizer](std::span<const TokenId> prompt) {
      return tokenizer->vocabulary.detokenizer(prompt);
    };
    spec.planner = std::make_shared<text::ReplyPlanner>(
        tokenizer->vocabulary, tokenizer->chat_template, spec.emitted_tokens);
  }
  return spec;
}

// The matrices must have been packed. `files` are those that the running model reads.
std::shared_ptr<Model::State> start_engine(const RunPlan& plan, const FileWatch& files,
                                           const Reporter& reporter) {
  auto executor = plan.backend->compile_staged(plan.model.graph(), plan.compile);
  placement::StagedExecutor& staged = *executor;
  auto state = std::make_shared<Model::State>(Model::State{.model = plan.model,
                                                           .info = plan.full_info(reporter),
                                                           .compile = plan.compile,
                                                           .tokenizer = plan.model.tokenizer.get(),
                                                           .files = files});
  if (!plan.draft) state->model.draft.reset();
  const Limits& limits = plan.compile.limits;
  const ModelInfo& info = state->info;
  state->engine = std::make_unique<Engine>(std::move(executor), model_engine_spec(*state),
                                           plan.draft ? plan.draft->compile(limits) : DraftModel());
  state->placer =
      start_placer(plan.devices, plan.for_devices(),
                   {info.prefill_device, info.decode_device, info.device_reason}, staged);
  if (plan.vision) {
    state->vision = std::make_unique<ImageEncoder>(*plan.vision, *state->engine, limits, files);
    if (!plan.vision->loads_on_demand()) state->vision->load();
    if (plan.vision->tower->has_llava_format && state->tokenizer.state) {
      state->tokenizer = OptionalTokenizer::of(with_llava_format(state->tokenizer.state));
    }
  }
  return state;
}

}  // namespace

void calibrate_if_asked(const ReadModel& model, const LoadSettings& settings) {
  if (!settings.weights.calibrate) return;
  const OptionalTokenizer& tokenizer = model.tokenizer.get();
  const std::size_t needed = calibration_bytes(model.graph());
  if (const MemoryBudget budget = MemoryBudget::of(settings.capacity); needed > budget.bytes) {
    fail(ErrorKind::out_of_memory,
         "calibrating this model needs {} MB of memory, but {}; give it more, or do without "
         "calibrate",
         needed / 1'000'000, budget.describe());
  }
  const std::string& text = settings.weights.calibration_text;
  if (!text.empty()) tokenizer.require();
  calibrate({.graph = model.graph(),
             .trained_context = model.network.trained_context,
             .tokenizer = tokenizer.vocabulary(),
             .pool = settings.devices.pool},
            text, settings.reporter);
}

std::shared_ptr<Model::State> compile_model(RunPlan plan, const LoadSettings& settings,
                                            const FileWatch& files) {
  plan.require_fit(settings.reporter);
  SaveSource save_source = SaveSource::of(plan.model, settings.source.chat_template);
  calibrate_if_asked(plan.model, settings);
  // A vision tower is read at the first image.
  const bool reads_files =
      plan.vision || std::ranges::any_of(engine_weights(plan), &Weight::is_mapped);
  plan.model.resident_bytes = pack_weights(plan, settings.reporter);
  auto state = start_engine(plan, reads_files ? files : FileWatch(), settings.reporter);
  if (state->vision && is_borrowed(plan.model)) state->vision->own_weights();
  state->save_source = std::move(save_source);
  state->all_files = files;
  state->info.load_seconds = plan.model.seconds_so_far();
  return state;
}

std::shared_ptr<Model::State> recompile_model(const RunPlan& plan, const Model::State& loaded,
                                              const Reporter& reporter) {
  plan.require_fit(reporter);
  std::shared_ptr<Model::State> state;
  // A device that cannot use the packed codes rounds the original weights in its own way.
  const FileWatch& files = plan.devices.starts_on_cpu() ? loaded.files : loaded.all_files;
  files.reading([&] { state = start_engine(plan, loaded.files, reporter); });
  state->save_source = loaded.save_source;
  state->all_files = loaded.all_files;
  state->info.load_seconds = plan.model.seconds_so_far();
  return state;
}

std::shared_ptr<Encoder::State> compile_encoder(RunPlan plan, const Reporter& reporter,
                                                const FileWatch& files) {
  plan.require_fit(reporter);
  const Graph& graph = plan.model.graph();
  const text::Tokenizer& vocabulary = plan.model.tokenizer.get().require().vocabulary;
  Weight::allocate_together(graph.weights());
  // Another device's graphs may be compiled later.
  const bool reads_files =
      plan.devices.needs_identity() || std::ranges::any_of(graph.weights(), &Weight::is_mapped);
  auto state =
      std::make_shared<Encoder::State>(plan.info, plan.model.network.encoder.value().traits,
                                       std::move(plan.model.sentence_modules.value()), vocabulary,
                                       plan.backend->compile(graph, plan.compile),
                                       graph.output_width(), reads_files ? files : FileWatch());
  state->info.load_seconds = plan.model.seconds_so_far();
  return state;
}

}  // namespace nybble
