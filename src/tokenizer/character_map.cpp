// SentencePiece's precompiled_charsmap: the size of a trie in 4 bytes, the trie in the double-array
// layout of darts-clone, and the replacements, each ending in a zero byte.

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "base/unaligned.h"
#include "tokenizer/added_tokens.h"
#include "tokenizer/characters.h"
#include "tokenizer/normalizer.h"
#include "tokenizer/unicode_forms.h"

namespace nybble::text {
namespace {

// In bytes, on either side. NFKC's longest has 33; a damaged trie may have a loop.
constexpr std::size_t kLongestRule = 256;

// `tokenizers` looks up a grapheme as a whole only if it has fewer bytes than this.
constexpr std::size_t kWholeGraphemeLimit = 6;

// The fields of a unit of the trie. A leaf has the top bit set, so its label matches no byte.
std::uint32_t label_of(std::uint32_t unit) { return unit & 0x800000FF; }
bool has_leaf(std::uint32_t unit) { return (unit & 0x100) != 0; }
std::uint32_t offset_of(std::uint32_t unit) { return unit >> 10 << ((unit & 0x200) != 0 ? 8 : 0); }
std::uint32_t value_of(std::uint32_t leaf) { return leaf & 0x7FFFFFFF; }

[[noreturn]] void reject_map(std::string_view what) {
  fail(ErrorKind::bad_file, "the tokenizer's precompiled_charsmap is damaged: {}", what);
}

AddedTokenSplitter splitter_of(const std::vector<std::string>& spellings) {
  std::vector<AddedTokenSplitter::Entry> entries;
  for (const std::string& spelling : spellings) entries.push_back({spelling, {.id = 0}});
  return AddedTokenSplitter(std::move(entries));
}

void append_in_place_of(TracedView source, std::string_view replacement, TracedText& out) {
  const Origin quote = source.has_quote() ? kFromQuote : Origin{0};
  out.append(replacement, static_cast<Origin>(source.origins[0] | quote));
}

class CharacterMap {
 public:
  explicit CharacterMap(const normalize::MapCharacters& spec)
      : by_grapheme_(spec.by_grapheme), kept_(splitter_of(spec.kept)) {
    constexpr std::size_t kUnit = sizeof(std::uint32_t);
    const std::string& bytes = spec.rules;
    const std::size_t size = bytes.size() < kUnit ? 0 : load_unaligned<std::uint32_t>(bytes.data());
    if (size == 0 || size % kUnit != 0 || size > bytes.size() - kUnit)
      reject_map("its size is wrong");
    for (std::size_t at = kUnit; at <= size; at += kUnit) {
      trie_.push_back(load_unaligned<std::uint32_t>(&bytes[at]));
    }
    replacements_ = bytes.substr(kUnit + size);
    if (find_invalid_utf8(replacements_) != std::string::npos) reject_map("its text is not UTF-8");
  }

  TracedText apply(TracedView text) const {
    TracedText result;
    for (const auto& segment : kept_.split(text)) {
      if (segment.id != kNoToken) {
        result.append(text.slice(segment.range));
      } else if (by_grapheme_) {
        append_by_grapheme(text.slice(segment.range), result);
      } else {
        append_by_longest_rule(text.slice(segment.range), result);
      }
    }
    return result;
  }

 private:
  struct Rule {
    std::size_t length = 0;  // of the text that it replaces
    std::string_view replacement;
  };

  // The longest rule for the start of `text`, or the shortest if `by_grapheme_`.
  std::optional<Rule> rule_for(std::string_view text) const {
    std::optional<Rule> rule;
    std::size_t node = offset_of(trie_[0]);
    for (std::size_t length = 1; length <= std::min(text.size(), kLongestRule); ++length) {
      const auto byte = static_cast<unsigned char>(text[length - 1]);
      node ^= byte;
      if (byte == 0 || node >= trie_.size() || label_of(trie_[node]) != byte) break;
      const std::uint32_t unit = trie_[node];
      node ^= offset_of(unit);
      if (!has_leaf(unit)) continue;
      const std::size_t begin = node < trie_.size() ? value_of(trie_[node]) : replacements_.size();
      const std::size_t end = replacements_.find('\0', begin);
      if (end == std::string::npos || end - begin > kLongestRule) reject_map("a rule has no end");
      if (is_continuation(replacements_[begin]) ||
          (length < text.size() && is_continuation(text[length]))) {
        reject_map("a rule splits a character");
      }
      rule = Rule{length, std::string_view(replacements_).substr(begin, end - begin)};
      if (by_grapheme_) break;
    }
    return rule;
  }

  void append_by_longest_rule(TracedView text, TracedText& out) const {
    for (std::size_t at = 0, end = 0; at < text.size(); at = end) {
      if (const std::optional<Rule> rule = rule_for(text.bytes.substr(at))) {
        end = at + rule->length;
        append_in_place_of(text.slice({at, end}), rule->replacement, out);
      } else {
        next_character(text.bytes, end);
        out.append(text.slice({at, end}));
      }
    }
  }

  // A rule for the start of a short grapheme replaces all of it. That drops marks, but gives the
  // ids that models with a tokenizer.json are used with.
  void append_by_grapheme(TracedView text, TracedText& out) const {
    for (std::size_t at = 0; at < text.size();) {
      const TracedView grapheme = text.slice({at, at + grapheme_size(text.bytes.substr(at))});
      at += grapheme.size();
      if (const std::optional<Rule> rule =
              grapheme.size() < kWholeGraphemeLimit ? rule_for(grapheme.bytes) : std::nullopt) {
        append_in_place_of(grapheme, rule->replacement, out);
        continue;
      }
      for (std::size_t begin = 0, end = 0; begin < grapheme.size(); begin = end) {
        next_character(grapheme.bytes, end);
        append_by_longest_rule(grapheme.slice({begin, end}), out);
      }
    }
  }

  std::vector<std::uint32_t> trie_;
  std::string replacements_;
  bool by_grapheme_;
  AddedTokenSplitter kept_;
};

}  // namespace

Transform compile_character_map(const normalize::MapCharacters& step) {
  return [map = CharacterMap(step)](TracedView text) { return map.apply(text); };
}

}  // namespace nybble::text
