#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/added_tokens.h"
#include "tokenizer/tokenizer_spec.h"
#include "tokenizer/traced_text.h"

namespace nybble::text {

// SentencePiece's precompiled_charsmap: the size of a trie in 4 bytes, the trie in the double-array
// layout of darts-clone, and the replacements, each ending in a zero byte.
class CharacterMap {
 public:
  explicit CharacterMap(const normalize::MapCharacters& spec);

  TracedText apply(TracedView text) const;

 private:
  struct Rule {
    std::size_t length = 0;  // of the text that it replaces
    std::string_view replacement;
  };

  // The longest rule for the start of `text`, or the shortest if `by_grapheme_`.
  std::optional<Rule> rule_for(std::string_view text) const;
  void append_by_longest_rule(TracedView text, TracedText& out) const;
  void append_by_grapheme(TracedView text, TracedText& out) const;

  std::vector<std::uint32_t> trie_;
  std::string replacements_;
  bool by_grapheme_;
  AddedTokenSplitter kept_;
};

}  // namespace nybble::text
