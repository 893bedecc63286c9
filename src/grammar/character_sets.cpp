#include "grammar/character_sets.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <string>

#include "base/ascii.h"
#include "base/error.h"
#include "base/unicode.h"
#include "tokenizer/characters.h"
#include "tokenizer/pattern.h"

namespace nybble::text::schema {
namespace {

constexpr char32_t kLastCasedCharacter = 0x1FFFF;

// ECMAScript's long names, where PCRE2 has only the short ones.
constexpr auto kCategoryNames = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"Letter", "L"},
    {"Uppercase_Letter", "Lu"},
    {"Lowercase_Letter", "Ll"},
    {"Mark", "M"},
    {"Number", "N"},
    {"Decimal_Number", "Nd"},
    {"digit", "Nd"},
    {"Punctuation", "P"},
    {"Symbol", "S"},
    {"Currency_Symbol", "Sc"},
    {"Separator", "Z"},
    {"Space_Separator", "Zs"},
    {"Control", "Cc"},
});

// Each set of characters that differ only in case. As in Unicode's simple folding, Turkish İ and ı
// stand alone.
std::vector<std::u32string> find_case_groups() {
  std::map<utf8proc_int32_t, std::u32string> by_lower_case;
  for (char32_t code = 0; code <= kLastCasedCharacter; ++code) {
    const auto own = static_cast<utf8proc_int32_t>(code);
    const utf8proc_int32_t lower = utf8proc_tolower(utf8proc_toupper(own));
    if (lower != own && code != U'İ' && code != U'ı') by_lower_case[lower] += code;
  }
  std::vector<std::u32string> groups;
  for (const auto& [lower, others] : by_lower_case) {
    groups.push_back(others + static_cast<char32_t>(lower));
  }
  return groups;
}

// PCRE2 has Unicode's tables, and shows them only by matching.
CharacterRanges characters_matching(const std::string& expression) {
  const Pattern runs({.text = expression + "+", .is_regex = true});
  std::string all;
  for (char32_t code = 0; code <= kLastCharacter; code = code == 0xD7FF ? 0xE000 : code + 1) {
    append_utf8(all, code);
  }
  std::vector<ByteRange> matches;
  runs.find_all(all, matches);
  CharacterRanges ranges;
  for (ByteRange match : matches) {
    ranges.emplace_back(next_character(all, match.begin), previous_character(all, match.end));
  }
  return ranges;
}

}  // namespace

CharacterRanges merged(CharacterRanges ranges) {
  std::ranges::sort(ranges);
  CharacterRanges result;
  for (const auto& [low, high] : ranges) {
    if (!result.empty() && low <= result.back().second + 1) {
      result.back().second = std::max(result.back().second, high);
    } else {
      result.emplace_back(low, high);
    }
  }
  return result;
}

bool contains(const CharacterRanges& ranges, char32_t character) {
  const auto range =
      std::ranges::lower_bound(ranges, character, {}, &CharacterRanges::value_type::second);
  return range != ranges.end() && range->first <= character;
}

CharacterRanges all_but(const CharacterRanges& ranges) {
  CharacterRanges result;
  char32_t next = 0;
  for (const auto& [low, high] : ranges) {
    if (next < low) result.emplace_back(next, low - 1);
    next = high + 1;
  }
  if (next <= kLastCharacter) result.emplace_back(next, kLastCharacter);
  return result;
}

CharacterRanges in_any_case(CharacterRanges ranges, Budget& budget) {
  static const std::vector<std::u32string> kGroups = find_case_groups();
  budget.spend(kGroups.size() / 2);
  const CharacterRanges given = merged(ranges);
  const auto is_given = [&](char32_t code) { return contains(given, code); };
  for (const std::u32string& group : kGroups) {
    if (std::ranges::none_of(group, is_given)) continue;
    for (const char32_t code : group) ranges.emplace_back(code, code);
  }
  return merged(std::move(ranges));
}

CharacterRanges named_class(char32_t letter) {
  if (letter == 'd') return {{'0', '9'}};
  if (letter == 'w') return {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
  CharacterRanges spaces{{0xFEFF, 0xFEFF}};
  for (char32_t code = 0; code <= 0x3000; ++code) {
    if (is_white_space(code) && code != 0x85) spaces.emplace_back(code, code);
  }
  return merged(spaces);
}

std::optional<CharacterRanges> unicode_property(std::string_view name) {
  for (const std::string_view prefix : {"General_Category=", "gc=", "Script=", "sc="}) {
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  }
  for (const auto& [longer, shorter] : kCategoryNames) {
    if (name == longer) name = shorter;
  }
  // One spelling for each script, so that what is kept stays bounded.
  std::string key = name.size() > 2 ? lowercased(name) : std::string(name);
  std::erase(key, '_');
  const auto is_letter = [](char c) { return (c | 0x20) >= 'a' && (c | 0x20) <= 'z'; };
  if (!std::ranges::all_of(key, is_letter)) return std::nullopt;

  static std::mutex mutex;
  static std::map<std::string, CharacterRanges> known;
  const std::lock_guard lock(mutex);
  if (const auto found = known.find(key); found != known.end()) return found->second;
  try {
    return known.emplace(key, characters_matching("\\p{" + key + "}")).first->second;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace nybble::text::schema
