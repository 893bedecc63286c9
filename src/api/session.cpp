#include "nybble/session.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "load/model_state.h"

namespace nybble {

// Never changed, so forks share it.
struct Session::Splices {
  std::vector<PlacedRows> placed;
};

Session::Session(Model model) : model_(std::move(model)) {}

std::span<const float> Session::prefill(std::span<const TokenId> tokens) {
  if (tokens.empty()) fail(ErrorKind::invalid_argument, "there are no tokens to prefill");
  return extend(tokens, {});
}

std::span<const float> Session::decode(TokenId token) {
  extend({&token, 1}, {});
  // The engine counts the row as a prompt's. Engine::resume() would not, but near a change of
  // rotary frequencies it would compute the earlier rows for a sequence that is one too short.
  if (last_step_.cached_tokens > 0 && last_step_.cached_tokens + 1 == length()) {
    last_step_.decode_device = std::exchange(last_step_.prefill_device, {});
  }
  return logits_;
}

std::span<const float> Session::prefill_embeddings(std::span<const float> rows) {
  const int width = model_.info().hidden_size;
  if (rows.empty() || rows.size() % width != 0) {
    fail(ErrorKind::invalid_argument,
         "the embeddings have {} values; they must be one or more rows of {}", rows.size(), width);
  }
  return extend({}, rows);
}

std::span<const float> Session::logits() {
  if (tokens_.empty()) {
    fail(ErrorKind::invalid_argument, "the session is empty and has no logits; prefill it first");
  }
  return logits_.empty() ? extend({}, {}) : logits_;
}

void Session::truncate(int length) {
  if (length < 0 || length > this->length()) {
    fail(ErrorKind::invalid_argument, "cannot keep {} positions of a session that has {}", length,
         this->length());
  }
  if (length == this->length()) return;
  tokens_.resize(length);
  logits_.clear();
  if (!splices_) return;
  Splices kept = *splices_;
  for (PlacedRows& rows : kept.placed) rows.count = std::min(rows.count, length - rows.first);
  std::erase_if(kept.placed, [](const PlacedRows& rows) { return rows.count <= 0; });
  splices_ = std::make_shared<Splices>(std::move(kept));
}

// Takes tokens, or rows, or neither.
std::span<const float> Session::extend(std::span<const TokenId> tokens,
                                       std::span<const float> rows) {
  const ModelInfo& info = model_.info();
  const std::size_t added = tokens.size() + rows.size() / info.hidden_size;
  if (added > static_cast<std::size_t>(info.context - length())) {
    fail(ErrorKind::invalid_argument,
         "the session has {} positions and the context holds {}, so {} more do not fit; truncate "
         "it or raise the context",
         length(), info.context, added);
  }
  std::vector<TokenId> extended = tokens_;
  extended.insert(extended.end(), tokens.begin(), tokens.end());
  extended.resize(tokens_.size() + added, kEmbedded);

  // Nothing is sampled; the seed only spares the engine from drawing one.
  Request request{.prompt = extended,
                  .max_tokens = 0,
                  .sampling = {.seed = 0},
                  .logits_from = static_cast<int>(extended.size()) - 1};
  Splices splices = splices_ ? *splices_ : Splices();
  if (!rows.empty()) {
    splices.placed.push_back({.first = length(),
                              .count = static_cast<int>(added),
                              .rows = std::make_shared<KeyedRows>(
                                  std::vector(rows.begin(), rows.end()), info.hidden_size)});
  }
  for (const PlacedRows& each : splices.placed)
    std::fill_n(request.prompt.begin() + each.first, each.count, 0);

  std::vector<float> logits;
  Summary summary;
  Engine& engine = *Model::State::of(model_).engine;
  const std::shared_ptr<detail::Channel> channel = engine.open(request, nullptr);
  Stream stream(channel);
  engine.start(std::move(request), channel, {.rows = splices.placed});
  while (std::optional<Event> event = stream.next()) {
    if (event->kind == Event::Kind::logits) logits = std::move(event->logits);
    if (event->kind == Event::Kind::finished) summary = std::move(event->summary);
  }

  if (!rows.empty()) splices_ = std::make_shared<Splices>(std::move(splices));
  tokens_ = std::move(extended);
  logits_ = std::move(logits);
  last_step_ = std::move(summary);
  return logits_;
}

}  // namespace nybble
