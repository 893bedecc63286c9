#include "nybble/model.h"

#include <utility>

#include "base/error.h"
#include "load/load.h"
#include "options/checks.h"

namespace nybble {

Model::Model(std::shared_ptr<State> state) : state_(std::move(state)) {}

Model Model::State::wrap(std::shared_ptr<State> state, const LoadOptions& options) {
  state->loaded_with = options;
  state->loaded_with.on_progress = nullptr;
  state->loaded_with.on_warning = nullptr;
  return Model(std::move(state));
}

Model Model::load(const std::string& model, const LoadOptions& options) {
  return State::wrap(load_model(model, resolve_options(options)), options);
}

Model Model::reload(const LoadOptions& options) const {
  const LoadOptions all = options_for_reload(state_->loaded_with, options);
  return State::wrap(reload_model(*state_, resolve_options(all)), all);
}

ModelInfo Model::inspect(const std::string& model, const LoadOptions& options) {
  const LoadSettings settings = resolve_options(options);
  const RunPlan plan = plan_model(model, Use::any, settings);
  for (const std::string& note : {plan.fit.refusal, plan.fit.warning}) {
    if (!note.empty()) settings.reporter.warn(note);
  }
  return plan.full_info(settings.reporter);
}

ModelInfo Model::convert(const std::string& model, const std::filesystem::path& folder,
                         const LoadOptions& options) {
  if (!first_given(options, trait::kDraft).empty()) {
    fail(ErrorKind::invalid_argument,
         "a saved model holds no draft; give draft or speculative when you load it");
  }
  return convert_model(model, folder, resolve_options(options), !options.skip_divergence);
}

void Model::save(const std::filesystem::path& folder) const { save_model(*state_, folder, {}); }

const ModelInfo& Model::info() const { return state_->info; }

Activity Model::activity() const { return state_->engine->activity(); }

bool Model::has_tokenizer() const { return state_->tokenizer.tokenizer.has_value(); }

const Tokenizer& Model::tokenizer() const {
  const OptionalTokenizer& optional = state_->tokenizer;
  if (!optional.tokenizer) throw optional.absence;
  return *optional.tokenizer;
}

Tokenizer Model::prompt_tokenizer() const {
  return Tokenizer(
      std::make_shared<const Tokenizer::State>(state_->tokenizer.require().within(info().context)));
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

}  // namespace nybble
