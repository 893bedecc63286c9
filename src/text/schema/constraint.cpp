#include "text/schema/constraint.h"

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
      state_(matcher_.start()) {
  std::erase_if(stop_tokens_, [&](std::int32_t token) {
    return token < 0 || std::cmp_greater_equal(token, trie_->size());
  });
  std::ranges::sort(stop_tokens_);
}

Matcher::State Constraint::after(std::int32_t token) {
  if (std::ranges::binary_search(stop_tokens_, token)) {
    return matcher_.accepts(state_) ? state_ : Matcher::kDead;
  }
  const Matcher::State marked = matcher_.next_by_token(state_, token);
  const std::string_view bytes = trie_->bytes(token);
  if (marked != Matcher::kDead || bytes.empty()) return marked;
  Matcher::State state = state_;
  for (const unsigned char byte : bytes) state = matcher_.next(state, byte);
  return state;
}

bool Constraint::allows(std::int32_t token) { return after(token) != Matcher::kDead; }

void Constraint::advance(std::int32_t token) {
  state_ = after(token);
  if (matcher_.tidy(state_) || masks_.size() >= kKeptMasks) masks_.clear();
}

TokenMask Constraint::find_mask() {
  TokenMask mask = trie_->readable(matcher_, state_);
  for (const std::int32_t token : matcher_.tokens(state_)) {
    if (std::cmp_less(token, trie_->size())) mask.set(token);
  }
  for (const std::int32_t token : stop_tokens_) mask.set(token, matcher_.accepts(state_));
  if (std::ranges::all_of(mask.words, [](std::uint64_t word) { return word == 0; })) {
    fail(
        ErrorKind::unsupported,
        "the model has no token, other than a stop token, for the text that the schema needs next");
  }
  return mask;
}

void Constraint::mask(std::span<float> logits) {
  constexpr float kForbidden = -std::numeric_limits<float>::infinity();
  auto known = masks_.find(state_);
  if (known == masks_.end()) known = masks_.emplace(state_, find_mask()).first;
  for (std::size_t first = 0; first < logits.size(); first += 64) {
    const auto block = logits.subspan(first, std::min<std::size_t>(64, logits.size() - first));
    const std::uint64_t allowed = known->second.words[first / 64];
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
