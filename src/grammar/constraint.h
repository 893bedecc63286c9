#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "grammar/distinct.h"
#include "grammar/matcher.h"
#include "grammar/token_trie.h"

namespace nybble::text::schema {

// Keeps one reply's tokens within a grammar. Tokens are below the trie's size.
class Constraint {
 public:
  // The stop tokens are allowed where the grammar may end, and nowhere else.
  Constraint(Matcher matcher, std::shared_ptr<const TokenTrie> trie,
             std::vector<std::int32_t> stop_tokens);

  bool allows(std::int32_t token);

  // Sets the logit of each token that is not allowed to minus infinity. Throws if none is, as when
  // the vocabulary cannot spell the next byte.
  void mask(std::span<float> logits);

  // Moves past `token`, which must be allowed.
  void advance(std::int32_t token);

  // Whether nothing but a stop token may follow.
  bool complete() const { return !matcher_.can_continue(place_.state); }

 private:
  DistinctState after(std::int32_t token);
  DistinctState after(std::string_view bytes);
  TokenMask grammar_mask();
  void forbid_repeats(TokenMask& mask);

  Matcher matcher_;
  std::shared_ptr<const TokenTrie> trie_;
  std::vector<std::int32_t> stop_tokens_;  // sorted
  DistinctState place_;
  std::map<Matcher::State, TokenMask> masks_;  // by the grammar alone
};

}  // namespace nybble::text::schema
