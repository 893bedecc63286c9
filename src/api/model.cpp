#include "nybble/model.h"

#include <algorithm>
#include <chrono>
#include <future>
#include <iterator>
#include <utility>

#include "base/error.h"
#include "devices/auto_placement.h"
#include "load/load_plan.h"
#include "load/model_state.h"
#include "options/callbacks.h"
#include "prompt/tools/reply_planner.h"
#include "rounding/recipe.h"

namespace nybble {
namespace {

using PendingTokenizer = std::shared_future<OptionalTokenizer>;

std::size_t packed_size(const Weight& weight) {
  return packed_bytes(weight.encoding(), weight.rows(), weight.columns());
}

std::vector<Weight> engine_weights(const LoadPlan& plan) {
  std::vector<Weight> weights = plan.network.decoder.weights();
  if (plan.draft) std::ranges::copy(plan.draft->graph.weights(), std::back_inserter(weights));
  return weights;
}

// Before the weights are packed. A vision tower is read at the first image.
bool goes_on_reading_files(const LoadPlan& plan) {
  return plan.vision || std::ranges::any_of(engine_weights(plan), &Weight::is_mapped);
}

void pack_weights(const LoadPlan& plan, const PendingTokenizer& tokenizer,
                  const LoadOptions& options) {
  const std::vector<Weight> weights = engine_weights(plan);
  Progress progress{.stage = Progress::Stage::quantize};
  // A matrix that is stored as it is wanted is only mapped, which is not worth reporting.
  const auto work = [](const Weight& weight) {
    return weight.is_mapped() ? 0 : packed_size(weight);
  };
  for (const Weight& weight : weights) progress.total += work(weight);
  if (progress.total > 0) report(options, progress);

  Weight::allocate_together(weights);
  for (const Weight& weight : weights) {
    // A damaged tokenizer ends the load now, not after the last matrix.
    if (tokenizer.wait_for(std::chrono::seconds(0)) == std::future_status::ready) tokenizer.get();
    const std::size_t bytes = work(weight);
    weight.pack(*plan.device.pool);
    // The copy of a float matrix serves every later reader, so a file that has only such matrices,
    // as an adapter's does, is unmapped and may be overwritten.
    if (plan.borrowed || !is_quantized(weight.encoding())) weight.drop_source();
    progress.done += bytes;
    if (bytes > 0) report(options, progress);
  }
}

EngineSpec model_engine_spec(const Model::State& state, const LoadPlan& plan) {
  EngineSpec spec = engine_spec(state.graph);
  if (plan.draft) spec.costs = speculation::Costs::of(state.graph, &plan.draft->graph);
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

void start_vision(Model::State& state, const VisionPlan& plan, bool borrowed) {
  state.vision =
      std::make_unique<ImageEncoder>(plan, *state.engine, state.compile.limits, state.files);
  if (borrowed || !plan.loads_on_demand()) state.vision->load();
  if (borrowed) {
    for (const Weight& weight : plan.tower->weights()) {
      weight.pack(*plan.pool);
      weight.drop_source();
    }
  }
  if (plan.tower->has_llava_format && state.tokenizer.state) {
    state.tokenizer.state = with_llava_format(state.tokenizer.state);
    state.tokenizer.tokenizer = Tokenizer(state.tokenizer.state);
  }
}

}  // namespace

Model::Model(std::shared_ptr<State> state) : state_(std::move(state)) {}

Model Model::load(const std::string& model, const LoadOptions& options) {
  const FileWatch files;
  std::shared_ptr<State> state;
  files.mapping([&] {
    state = State::load(plan_load(model, options, Use::generate), options, files).state_;
  });
  return Model(std::move(state));
}

Model Model::State::load(LoadPlan plan, const LoadOptions& options, const FileWatch& files) {
  if (!plan.memory_refusal.empty()) throw Error(ErrorKind::out_of_memory, plan.memory_refusal);
  if (!plan.memory_warning.empty()) warn(options, plan.memory_warning);

  SaveSource save_source = SaveSource::of(plan, options);
  const PendingTokenizer tokenizer =
      std::async(std::launch::async | std::launch::deferred, OptionalTokenizer::load,
                 plan.info.folder, options.chat_template);
  if (options.calibrate) calibrate(plan, tokenizer.get(), options);
  const FileWatch watched = goes_on_reading_files(plan) ? files : FileWatch();
  pack_weights(plan, tokenizer, options);
  auto executor = plan.backend->compile_staged(plan.network.decoder, plan.compile);
  plan.finish(tokenizer.get(), options);
  placement::StagedExecutor& staged = *executor;

  auto state = std::make_shared<State>(State{.info = plan.info,
                                             .graph = plan.network.decoder,
                                             .compile = plan.compile,
                                             .tokenizer = tokenizer.get(),
                                             .save_source = std::move(save_source),
                                             .files = watched});
  state->engine = std::make_unique<Engine>(
      std::move(executor), model_engine_spec(*state, plan),
      plan.draft ? plan.draft->compile(plan.compile.limits) : DraftModel());
  state->placer = start_placer(plan, staged);
  if (plan.vision) start_vision(*state, *plan.vision, plan.borrowed);
  state->info.load_seconds = plan.seconds();
  return Model(std::move(state));
}

ModelInfo Model::inspect(const std::string& model, const LoadOptions& options) {
  LoadPlan plan = plan_load(model, options);
  for (const std::string& note : {plan.memory_refusal, plan.memory_warning}) {
    if (!note.empty()) warn(options, note);
  }
  plan.finish(OptionalTokenizer::load(plan.info.folder, options.chat_template), options);
  return std::move(plan.info);
}

ImageEncoder& Model::State::image_encoder() const {
  if (vision) return *vision;
  fail(ErrorKind::invalid_argument,
       "this {} model reads only text, so it cannot take an image; use a vision model, such as "
       "HuggingFaceTB/SmolVLM-256M-Instruct, or give a GGUF model its mmproj",
       info.family);
}

const ModelInfo& Model::info() const { return state_->info; }

Activity Model::activity() const { return state_->engine->activity(); }

bool Model::has_tokenizer() const { return state_->tokenizer.tokenizer.has_value(); }

const Tokenizer& Model::tokenizer() const {
  const OptionalTokenizer& optional = state_->tokenizer;
  if (!optional.tokenizer) throw Error(optional.absence_kind, optional.absence);
  return *optional.tokenizer;
}

Tokenizer Model::prompt_tokenizer() const {
  tokenizer();  // throws if there is none
  return Tokenizer(
      std::make_shared<const Tokenizer::State>(state_->tokenizer.state->within(info().context)));
}

Stream Model::submit(Request request) const {
  // A special token has no text for a stop string to match, so it stops the reply by its id.
  if (const auto& tokenizer = state_->tokenizer.state) {
    for (const std::string& stop : request.stop) {
      const std::optional<TokenId> id = tokenizer->vocabulary.find(stop);
      if (id && tokenizer->vocabulary.is_special(*id) && *id < state_->info.vocabulary) {
        request.stop_tokens.push_back(*id);
      }
    }
  }
  return state_->submit(std::move(request), {}, state_);
}

Stream Model::State::submit(Request request, Supplement supplement,
                            std::shared_ptr<void> keep_alive) const {
  if (!request.images.empty() || std::ranges::count(request.prompt, kImageToken) > 0) {
    ImageEncoder& encoder = image_encoder();
    std::vector<PlacedImage> images = place_images(request, encoder.tower(), tokenizer, info);
    return encoder.submit(std::move(request), std::move(images), std::move(supplement),
                          std::move(keep_alive));
  }
  return engine->submit(std::move(request), std::move(keep_alive), std::move(supplement));
}

}  // namespace nybble
