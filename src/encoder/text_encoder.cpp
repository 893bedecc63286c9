#include "encoder/text_encoder.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"

namespace nybble {
namespace {

// Joins the results of one text's windows.
class WindowResults {
 public:
  void add(std::span<const float> values, std::size_t tokens) {
    const auto weight = static_cast<double>(std::max<std::size_t>(tokens, 1));
    sums_.resize(values.size());
    for (std::size_t i = 0; i < values.size(); ++i) sums_[i] += weight * values[i];
    weights_ += weight;
    best_ = count_++ == 0 ? values.front() : std::max(best_, values.front());
  }

  bool several() const { return count_ > 1; }
  float best_first_value() const { return best_; }

  // Weighted by the windows' tokens. The sums are doubles, so that a single window's values come
  // back unchanged.
  std::vector<float> mean() const {
    std::vector<float> values(sums_.size());
    std::ranges::transform(sums_, values.begin(),
                           [&](double sum) { return static_cast<float>(sum / weights_); });
    return values;
  }

 private:
  std::vector<double> sums_;
  double weights_ = 0;
  float best_ = 0;
  std::size_t count_ = 0;
};

}  // namespace

// One step's worth of windows.
struct Encoder::State::Step {
  std::vector<std::int32_t> tokens;
  std::vector<std::int32_t> positions;
  std::vector<std::int32_t> picked;
  std::vector<const float*> types;
  std::vector<BatchSequence> sequences;
  std::vector<EncoderWindows::Window> windows;  // one for each sequence
};

// What one call has computed so far.
struct Encoder::State::Results {
  int skipped = 0;  // how many of each window's first rows pooling leaves out
  WindowResults unfinished;
  Encoded finished;
};

void Encoder::State::append(EncoderWindows::Window window, Step& step) const {
  const text::EncoderInput& input = step.windows.emplace_back(std::move(window)).input;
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

void Encoder::State::run(const Step& step, Results& results) {
  const std::scoped_lock lock(mutex);
  std::span<float> rows = std::span(output).first(step.picked.size() * output_width);
  files.reading([&] {
    executor->run({.tokens = step.tokens,
                   .positions = step.positions,
                   .sequences = step.sequences,
                   .picked = step.picked,
                   .inputs = step.types},
                  rows);
  });
  for (const EncoderWindows::Window& window : step.windows) {
    const auto own = rows.first((first_row_only ? 1 : window.input.ids.size()) * output_width);
    const std::vector<float> result =
        traits.scores ? std::vector(own.begin(), own.end()) : modules.pool(own, results.skipped);
    if (!std::ranges::all_of(result, [](float value) { return std::isfinite(value); })) {
      fail(ErrorKind::bad_file,
           "the model computed values that are not finite; its weights or config are damaged");
    }
    results.unfinished.add(result, window.own_tokens);
    if (window.is_last) finish_text(results);
    rows = rows.subspan(own.size());
  }
}

// A document is as relevant as its best part. Several labels have no best, so they take the mean.
void Encoder::State::finish_text(Results& results) const {
  const WindowResults windows = std::exchange(results.unfinished, {});
  std::vector<float> values = windows.mean();
  if (!traits.scores) {
    modules.finish(values, windows.several());
  } else if (output_width == 1) {
    values.front() = windows.best_first_value();
  }
  Encoded& finished = results.finished;
  finished.values.insert(finished.values.end(), values.begin(), values.end());
  finished.windowed_texts += windows.several() ? 1 : 0;
}

Encoded Encoder::State::encode(std::optional<std::string_view> query,
                               std::span<const std::string> texts, const EncodeOptions& options) {
  if (traits.scores && !query) {
    fail(ErrorKind::invalid_argument,
         "this model is a classifier, which gives scores and no embeddings; use rerank");
  }
  if (!traits.scores && query) {
    fail(ErrorKind::invalid_argument,
         "this model has no classifier, so it cannot rerank; use embed, or a cross-encoder such as "
         "cross-encoder/ms-marco-MiniLM-L6-v2");
  }
  Results results{.finished = {.width = traits.scores ? output_width : modules.width()}};
  if (texts.empty()) return results.finished;
  const std::string& prefix = options.prefix ? *options.prefix : modules.default_prefix();
  EncoderWindows windows(tokenizer, {.context = static_cast<std::size_t>(info.context),
                                     .lowercases = modules.lowercases(),
                                     .truncate = options.truncate,
                                     .prefix = prefix,
                                     .query = query});
  // The prefix's tokens, with those before it but not the one that ends a text.
  if (!prefix.empty() && !modules.pools_prefix()) {
    results.skipped = static_cast<int>(windows.prefix_input().ids.size()) - 1;
  }
  const auto report = [&](std::size_t done) {
    if (options.on_progress) options.on_progress(done, texts.size());
  };

  // Any text that is refused, is refused before the model runs.
  constexpr std::size_t kCheckedBetweenReports = 64;
  for (std::size_t index = 0; index < texts.size(); ++index) {
    windows.open(texts[index], index + 1);
    if ((index + 1) % kCheckedBetweenReports == 0) report(0);
  }

  Step step;
  for (std::size_t index = 0; index < texts.size(); ++index) {
    windows.open(texts[index], index + 1);
    for (bool is_last = false; !is_last;) {
      EncoderWindows::Window window = windows.next();
      is_last = window.is_last;
      if (std::ssize(step.tokens) + std::ssize(window.input.ids) > executor->limits().rows) {
        run(std::exchange(step, {}), results);
        report(index);
      }
      results.finished.tokens += static_cast<int>(window.input.ids.size());
      results.finished.truncated_texts += window.input.truncated > 0 ? 1 : 0;
      append(std::move(window), step);
    }
  }
  run(step, results);
  return std::move(results.finished);
}

}  // namespace nybble
