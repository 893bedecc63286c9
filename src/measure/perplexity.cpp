#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "base/error.h"
#include "load/distribution.h"
#include "nybble/measure.h"

namespace nybble {
namespace {

struct Totals {
  std::size_t tokens = 0;
  std::size_t agreements = 0;
  double loss = 0;
  double reference_loss = 0;
  double divergence = 0;
};

// Logits are large, so a window is read this many positions at a time.
constexpr std::size_t kPiece = 256;

// The logits of one piece. Dropping the stream stops the engine there, and the next piece finds the
// earlier rows cached. The window's last token is only predicted, never read.
std::vector<std::vector<float>> read_piece(const Model& model, std::span<const TokenId> window,
                                           std::size_t first) {
  Stream stream = model.submit({.prompt = {window.begin(), window.end() - 1},
                                .max_tokens = 0,
                                .logits_from = static_cast<int>(first)});
  std::vector<std::vector<float>> rows(std::min(kPiece, window.size() - 1 - first));
  for (std::vector<float>& row : rows) {
    std::optional<Event> event = stream.next();
    if (!event || event->kind != Event::Kind::logits) {
      fail(ErrorKind::internal, "the engine gave fewer logits than the prompt has tokens");
    }
    row = std::move(event->logits);
  }
  return rows;
}

void score_piece(const Model& model, const Model* reference, std::span<const TokenId> window,
                 std::size_t first, Totals& totals) {
  const auto rows = read_piece(model, window, first);
  std::vector<std::vector<float>> reference_rows;
  if (reference != nullptr) reference_rows = read_piece(*reference, window, first);
  for (std::size_t row = 0; row < rows.size(); ++row) {
    const TokenId token = window[first + row + 1];
    const Distribution predicted(rows[row]);
    ++totals.tokens;
    totals.loss -= predicted.log_probability(token);
    if (reference == nullptr) continue;
    const Distribution expected(reference_rows[row]);
    totals.reference_loss -= expected.log_probability(token);
    totals.divergence += expected.divergence(predicted);
    totals.agreements += expected.top() == predicted.top() ? 1 : 0;
  }
}

void check_window(const Model& model, int window) {
  if (window < 2 || window > model.info().context) {
    fail(ErrorKind::invalid_argument,
         "a perplexity window has from 2 tokens to the context, which is {} for {}; not {}",
         model.info().context, model.info().folder.string(), window);
  }
}

void check_reference(const Model& model, const Model& reference, std::string_view text,
                     const std::vector<TokenId>& tokens) {
  if (reference.info().vocabulary != model.info().vocabulary ||
      (reference.has_tokenizer() && reference.tokenizer().encode(text) != tokens)) {
    fail(ErrorKind::invalid_argument,
         "the reference {} has another vocabulary than {}, so their predictions cannot be compared",
         reference.info().folder.string(), model.info().folder.string());
  }
}

void check_tokens(const Model& model, const std::vector<TokenId>& tokens) {
  if (tokens.size() < 2) {
    fail(ErrorKind::invalid_argument, "perplexity needs a text of at least 2 tokens; this has {}",
         tokens.size());
  }
  if (const TokenId largest = std::ranges::max(tokens); largest >= model.info().vocabulary) {
    fail(ErrorKind::invalid_argument, "the text has token {}, but {} predicts only {} tokens",
         largest, model.info().folder.string(), model.info().vocabulary);
  }
}

}  // namespace

Perplexity measure_perplexity(const Model& model, std::string_view text,
                              const PerplexityOptions& options) {
  const Tokenizer& tokenizer = model.tokenizer();
  const std::vector<TokenId> tokens = tokenizer.encode(text);
  check_tokens(model, tokens);
  check_window(model, options.window);
  if (options.reference != nullptr) {
    check_reference(model, *options.reference, text, tokens);
    check_window(*options.reference, options.window);
  }

  // A model that was trained with BOS predicts badly without it.
  const std::vector<TokenId> added = tokenizer.encode("");
  const std::size_t bos = !added.empty() && added.front() == tokens.front() ? 1 : 0;
  const std::size_t stride = static_cast<std::size_t>(options.window) - bos;

  Totals totals;
  for (std::size_t first = bos; first < tokens.size(); first += stride) {
    const auto piece = std::span(tokens).subspan(first, std::min(stride, tokens.size() - first));
    std::vector<TokenId> window(bos, tokens.front());
    window.insert(window.end(), piece.begin(), piece.end());
    for (std::size_t position = 0; position + 1 < window.size(); position += kPiece) {
      score_piece(model, options.reference, window, position, totals);
    }
    if (options.on_progress) options.on_progress(first + piece.size(), tokens.size());
  }

  const auto count = static_cast<double>(totals.tokens);
  Perplexity result{.scored_tokens = totals.tokens, .perplexity = std::exp(totals.loss / count)};
  if (options.reference != nullptr) {
    result.reference_perplexity = std::exp(totals.reference_loss / count);
    result.kl_divergence = std::max(0.0, totals.divergence / count);
    result.top1_agreement = static_cast<double>(totals.agreements) / count;
  }
  return result;
}

}  // namespace nybble
