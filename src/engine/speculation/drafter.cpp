#include "engine/speculation/drafter.h"

#include <algorithm>
#include <cstddef>
#include <utility>

namespace nybble::speculation {

Drafter::Drafter(DraftModel model)
    : model_(std::move(model)),
      scheduler_(model_.executor->limits(), model_.spec.rotaries),
      logits_(sizeof(float) * model_.executor->limits().picked_rows * model_.spec.logits_width) {}

bool Drafter::follow(Sequence& shadow, const Sequence& sequence, int most_tokens) {
  if (sequence.length() > model_.executor->limits().context) {
    leave(shadow);
    return false;
  }
  const bool joins = shadow.tokens.empty();
  if (joins) {
    shadow = {.prompt_length = sequence.prompt_length,
              .shares_prefix = sequence.shares_prefix,
              .scope = sequence.scope};
    shadow.tokens.reserve(most_tokens);
    shadow.keys.reserve(most_tokens);
    if (model_.is_copy) {
      shadow.spliced = sequence.spliced;
      shadow.layout = sequence.layout;
    }
  }
  // Another model reads an image as its placeholders, and a token that it lacks as token 0.
  for (int position = shadow.length(); position < sequence.length(); ++position) {
    const TokenId token = sequence.tokens[position];
    shadow.tokens.push_back(token < model_.spec.embedding_rows ? token : 0);
    shadow.keys.push_back(model_.is_copy ? sequence.keys[position] : shadow.tokens.back());
  }
  if (joins) scheduler_.add(shadow);
  scheduler_.settle(shadow);
  return true;
}

void Drafter::step() {
  const Scheduler::Step step = scheduler_.plan();
  owners_ = step.owners;
  if (step.sequences.empty()) return;
  step.run(*model_.executor, {logits_.as<float>(), owners_.size() * model_.spec.logits_width});
  scheduler_.commit();
}

std::span<float> Drafter::logits(const Sequence& shadow) {
  const auto last = std::find(owners_.rbegin(), owners_.rend(), &shadow);
  if (last == owners_.rend() || shadow.rows_left() > 0) return {};
  const auto width = static_cast<std::size_t>(model_.spec.logits_width);
  const auto row = static_cast<std::size_t>(owners_.rend() - last - 1);
  const int tokens = std::min(model_.spec.emitted_tokens, model_.spec.embedding_rows);
  return {logits_.as<float>() + row * width, static_cast<std::size_t>(tokens)};
}

void Drafter::leave(Sequence& shadow) {
  if (shadow.tokens.empty()) return;
  scheduler_.remove(shadow);
  shadow.tokens.clear();
}

}  // namespace nybble::speculation
