#include "grammar/constraint.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "base/error.h"

namespace nybble::text::schema {
namespace {

constexpr std::size_t kKeptMasks = 64;  // 19 kB each for 150,000 tokens

}  // namespace

Constraint::Constraint(Matcher matcher, std::shared_ptr<const TokenTrie> trie,
                       std::vector<std::int32_t> stop_tokens)
    : matcher_(std::move(matcher)),
      trie_(std::move(trie)),
      stop_tokens_(std::move(stop_tokens)),
      place_(matcher_.start()) {
  std::erase_if(stop_tokens_, [&](std::int32_t token) {
    return token < 0 || std::cmp_greater_equal(token, trie_->size());
  });
  std::ranges::sort(stop_tokens_);
}

DistinctState Constraint::after(std::int32_t token) {
  if (std::ranges::binary_search(stop_tokens_, token)) {
    return DistinctState(matcher_.accepts(place_.state) ? place_.state : Matcher::kDead);
  }
  const Matcher::State marked = matcher_.next_by_token(place_.state, token);
  const std::string_view bytes = trie_->bytes(token);
  return marked != Matcher::kDead || bytes.empty() ? DistinctState(marked) : after(bytes);
}

DistinctState Constraint::after(std::string_view bytes) {
  DistinctState place = place_;
  for (const unsigned char byte : bytes) place.read(matcher_, byte);
  return place;
}

bool Constraint::allows(std::int32_t token) { return after(token).can_go_on(matcher_); }

void Constraint::advance(std::int32_t token) {
  place_ = after(token);
  if (matcher_.tidy(place_.state) || masks_.size() >= kKeptMasks) masks_.clear();
}

TokenMask Constraint::grammar_mask() {
  const Matcher::State state = place_.state;
  TokenMask mask = trie_->readable(matcher_, state);
  for (const std::int32_t token : matcher_.tokens(state)) {
    if (std::cmp_less(token, trie_->size())) mask.set(token);
  }
  for (const std::int32_t token : stop_tokens_) mask.set(token, matcher_.accepts(state));
  return mask;
}

// Few tokens can lead to a repeat, and only those are tried.
void Constraint::forbid_repeats(TokenMask& mask) {
  const auto watched = [&](std::string_view bytes) {
    Matcher::State by_grammar = place_.state;
    for (const unsigned char byte : bytes) by_grammar = matcher_.next(by_grammar, byte);
    if (by_grammar == Matcher::kDead) return false;
    const DistinctState place = after(bytes);
    return place.state != by_grammar || place.needs_watching();
  };
  for (const std::int32_t token : trie_->to_watch(watched)) {
    if (mask.has(token) && !allows(token)) mask.set(token, false);
  }
}

void Constraint::mask(std::span<float> logits) {
  constexpr float kForbidden = -std::numeric_limits<float>::infinity();
  auto known = masks_.find(place_.state);
  if (known == masks_.end()) known = masks_.emplace(place_.state, grammar_mask()).first;
  TokenMask mask = known->second;
  if (matcher_.has_marks()) forbid_repeats(mask);
  if (std::ranges::all_of(mask.words, [](std::uint64_t word) { return word == 0; })) {
    fail(ErrorKind::unsupported,
         "the model has no token, other than a stop token, for the text that the schema needs "
         "next{}",
         matcher_.has_marks() ? ", or the schema needs more distinct values than are left" : "");
  }
  for (std::size_t first = 0; first < logits.size(); first += 64) {
    const auto block = logits.subspan(first, std::min<std::size_t>(64, logits.size() - first));
    const std::uint64_t allowed = mask.words[first / 64];
    if (allowed == 0) {
      std::ranges::fill(block, kForbidden);
      continue;
    }
    for (std::uint64_t left = ~allowed; left != 0; left &= left - 1) {
      const auto bit = static_cast<std::size_t>(std::countr_zero(left));
      if (bit < block.size()) block[bit] = kForbidden;
    }
  }
}

}  // namespace nybble::text::schema
