#include "nybble/encoder.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <utility>

#include "api/encoder_device.h"
#include "api/load_plan.h"
#include "base/error.h"
#include "text/unicode_forms.h"

namespace nybble {
namespace {

// Text that is not UTF-8 is left for the tokenizer to refuse.
std::string lowercase(const std::string& bytes) {
  if (find_invalid_utf8(bytes) != std::string::npos) return bytes;
  text::TracedText traced;
  traced.append(bytes, 0);
  return text::to_lowercase(traced.view()).bytes;
}

}  // namespace

struct Encoder::State {
  // One step's worth of texts.
  struct Step {
    std::vector<std::int32_t> tokens;
    std::vector<std::int32_t> positions;
    std::vector<std::int32_t> picked;
    std::vector<const float*> types;
    std::vector<BatchSequence> sequences;
  };

  text::EncoderInput tokenize(std::string first, std::optional<std::string> second) const;
  void append(const text::EncoderInput& input, Step& step) const;
  void run(const Step& step, int skipped, std::vector<float>& values);
  Encoded encode(std::optional<std::string_view> query, std::span<const std::string> texts,
                 const EncodeOptions& options);

  ModelInfo info;
  models::EncoderTraits traits;
  SentenceModules modules;
  text::Tokenizer tokenizer;
  std::unique_ptr<Executor> executor;
  int output_width;
  bool first_row_only = traits.scores || modules.reads_first_row_only();
  std::mutex mutex;  // guards the executor and its output
  std::vector<float> output =
      std::vector<float>(static_cast<std::size_t>(executor->limits().picked_rows) * output_width);
};

text::EncoderInput Encoder::State::tokenize(std::string first,
                                            std::optional<std::string> second) const {
  if (modules.lowercases()) {
    first = lowercase(first);
    if (second) second = lowercase(*second);
  }
  return tokenizer.encode_input(first, second, info.context);
}

void Encoder::State::append(const text::EncoderInput& input, Step& step) const {
  const int first_row = static_cast<int>(step.tokens.size());
  const int rows = static_cast<int>(input.ids.size());
  const int types = static_cast<int>(traits.type_rows.size()) / info.hidden_size;
  step.sequences.push_back({.first_row = first_row, .rows = rows});
  for (int i = 0; i < rows; ++i) {
    if (input.ids[i] >= info.vocabulary) {
      fail(
          ErrorKind::bad_file,
          "the tokenizer gave token {}, but the model has only {}; check that they belong together",
          input.ids[i], info.vocabulary);
    }
    step.tokens.push_back(input.ids[i]);
    step.positions.push_back(traits.first_position + i);
    // A model with one type tells the two texts apart by their separators alone.
    step.types.push_back(
        &traits.type_rows[static_cast<std::size_t>(std::min(input.type_ids[i], types - 1)) *
                          info.hidden_size]);
    if (i == 0 || !first_row_only) step.picked.push_back(first_row + i);
  }
}

void Encoder::State::run(const Step& step, int skipped, std::vector<float>& values) {
  const std::scoped_lock lock(mutex);
  std::span<float> rows = std::span(output).first(step.picked.size() * output_width);
  executor->run({.tokens = step.tokens,
                 .positions = step.positions,
                 .sequences = step.sequences,
                 .picked = step.picked,
                 .inputs = step.types},
                rows);
  for (const BatchSequence& sequence : step.sequences) {
    const auto own =
        rows.first(static_cast<std::size_t>(first_row_only ? 1 : sequence.rows) * output_width);
    const std::vector<float> result =
        traits.scores ? std::vector(own.begin(), own.end()) : modules.pool(own, skipped);
    if (!std::ranges::all_of(result, [](float value) { return std::isfinite(value); })) {
      fail(ErrorKind::bad_file,
           "the model computed values that are not finite; its weights or config are damaged");
    }
    values.insert(values.end(), result.begin(), result.end());
    rows = rows.subspan(own.size());
  }
}

Encoded Encoder::State::encode(std::optional<std::string_view> query,
                               std::span<const std::string> texts, const EncodeOptions& options) {
  const std::string prefix = options.prefix.value_or(modules.default_prefix());
  // The prefix's tokens, with those before it but not the one that ends a text.
  const int skipped = prefix.empty() || modules.pools_prefix()
                          ? 0
                          : static_cast<int>(tokenize(prefix, {}).ids.size()) - 1;
  Encoded result{.width = traits.scores ? output_width : modules.width()};
  Step step;
  for (std::size_t index = 0; index < texts.size(); ++index) {
    const auto refuse = [&](const auto& tokens) {
      fail(ErrorKind::invalid_argument,
           "text {} has {} tokens{}, but the context is {}; shorten it, or set truncate", index + 1,
           tokens, query ? " with the query" : "", info.context);
    };
    if (options.truncate != true && (tokenizer.overflows(texts[index], info.context) ||
                              tokenizer.overflows(query.value_or(""), info.context))) {
      refuse("too many");
    }
    const text::EncoderInput input = query ? tokenize(prefix + std::string(*query), texts[index])
                                           : tokenize(prefix + texts[index], {});
    if (input.ids.empty()) {
      fail(ErrorKind::invalid_argument, "text {} has no tokens, and this tokenizer adds none",
           index + 1);
    }
    if (input.truncated > 0 && options.truncate != true) refuse(input.ids.size() + input.truncated);
    if (std::ssize(step.tokens) + std::ssize(input.ids) > executor->limits().rows) {
      run(std::exchange(step, {}), skipped, result.values);
      if (options.on_progress) options.on_progress(index, texts.size());
    }
    append(input, step);
    result.tokens += static_cast<int>(input.ids.size());
    result.truncated_texts += input.truncated > 0 ? 1 : 0;
  }
  if (!step.tokens.empty()) run(step, skipped, result.values);
  return result;
}

Encoder::Encoder(std::shared_ptr<State> state) : state_(std::move(state)) {}

Encoder Encoder::load(const std::string& model, const LoadOptions& options) {
  LoadPlan plan = plan_load(model, options, Use::encode);
  if (!plan.memory_refusal.empty()) throw Error(ErrorKind::out_of_memory, plan.memory_refusal);
  const OptionalTokenizer tokenizer = OptionalTokenizer::load(plan.info.folder, {});
  if (!tokenizer.state) throw Error(tokenizer.absence_kind, tokenizer.absence);

  const Graph& graph = plan.network.decoder;
  Weight::allocate_together(graph.weights());
  EncoderDevice device(plan.device.prefill, plan.identity, plan.device.pool, options);
  auto state = std::make_shared<State>(
      plan.info, *plan.network.encoder, std::move(*plan.sentence_modules),
      tokenizer.state->vocabulary, device.compile(graph, plan.compile), graph.output_width());
  state->info.load_seconds = plan.seconds();
  return Encoder(std::move(state));
}

const ModelInfo& Encoder::info() const { return state_->info; }

Encoded Encoder::embed(std::span<const std::string> texts, const EncodeOptions& options) const {
  if (state_->traits.scores) {
    fail(ErrorKind::invalid_argument,
         "this model is a classifier, which gives scores and no embeddings; use rerank");
  }
  return state_->encode(std::nullopt, texts, options);
}

Encoded Encoder::rerank(std::string_view query, std::span<const std::string> documents,
                        const EncodeOptions& options) const {
  if (!state_->traits.scores) {
    fail(ErrorKind::invalid_argument,
         "this model has no classifier, so it cannot rerank; use embed, or a cross-encoder such as "
         "cross-encoder/ms-marco-MiniLM-L6-v2");
  }
  return state_->encode(query, documents, options);
}

}  // namespace nybble
