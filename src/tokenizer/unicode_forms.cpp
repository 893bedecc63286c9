#include "tokenizer/unicode_forms.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <utility>

#include "tokenizer/characters.h"
#include "tokenizer/unicode_versions.h"

namespace nybble::text {
namespace {

constexpr char32_t kFirstCombiningMark = 0x300;
constexpr char32_t kHangulTailBase = 0x11A7;  // a vowel, which utf8proc 2.8 swallows as a tail

struct Character {
  char32_t code = 0;
  int combining_class = 0;
  Origin origin = 0;
  std::size_t position = 0;  // keeps marks of one class in order
};

bool contains(std::span<const CharacterRange> ranges, char32_t code) {
  const auto range = std::ranges::lower_bound(ranges, code, {}, &CharacterRange::last);
  return range != ranges.end() && range->first <= code;
}

bool is_too_recent(char32_t code) {
  return contains(kUnknownToNormalization, code) || contains(kAddedSinceUnicode14, code);
}

std::vector<Character> decompose(TracedView text, bool compatibility) {
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0));
  std::vector<Character> characters;
  characters.reserve(text.size());
  std::array<utf8proc_int32_t, 32> parts{};  // U+FDFA has the most, 18
  for (std::size_t at = 0; at < text.size();) {
    const Origin origin = text.origins[at];
    const char32_t code = next_character(text.bytes, at);
    if (code < 0x80 || is_too_recent(code)) {
      characters.push_back({.code = code, .origin = origin});
      continue;
    }
    const utf8proc_ssize_t count = utf8proc_decompose_char(
        static_cast<utf8proc_int32_t>(code), parts.data(), parts.size(), options, nullptr);
    for (const utf8proc_int32_t part : std::span(parts.data(), static_cast<std::size_t>(count))) {
      characters.push_back({.code = static_cast<char32_t>(part),
                            .combining_class = utf8proc_get_property(part)->combining_class,
                            .origin = origin});
    }
  }
  return characters;
}

void order_marks(std::vector<Character>& characters) {
  const auto combines = [](const Character& c) { return c.combining_class != 0; };
  for (auto end = characters.begin(); end != characters.end();) {
    const auto begin = std::find_if(end, characters.end(), combines);
    end = std::find_if_not(begin, characters.end(), combines);
    for (auto mark = begin; mark != end; ++mark)
      mark->position = static_cast<std::size_t>(mark - begin);
    std::ranges::sort(begin, end, {},
                      [](const Character& c) { return std::pair(c.combining_class, c.position); });
  }
}

std::optional<char32_t> compose_pair(char32_t first, char32_t second) {
  if (second < kFirstCombiningMark || second == kHangulTailBase) return std::nullopt;
  std::array pair = {static_cast<utf8proc_int32_t>(first), static_cast<utf8proc_int32_t>(second)};
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  if (utf8proc_normalize_utf32(pair.data(), 2, options) != 1) return std::nullopt;
  const auto composed = static_cast<char32_t>(pair[0]);
  return is_too_recent(composed) ? std::nullopt : std::optional(composed);
}

void compose(std::vector<Character>& characters) {
  std::size_t kept = 0;
  Character* starter = nullptr;
  for (const Character next : characters) {
    if (starter != nullptr) {
      const Character& last = characters[kept - 1];
      const bool blocked = &last != starter && last.combining_class >= next.combining_class;
      if (const auto composed = blocked ? std::nullopt : compose_pair(starter->code, next.code)) {
        starter->code = *composed;
        starter->origin |= next.origin;
        continue;
      }
    }
    if (next.combining_class == 0) starter = &characters[kept];
    characters[kept++] = next;
  }
  characters.resize(kept);
}

}  // namespace

TracedText to_normal_form(TracedView text, normalize::Unicode form) {
  std::vector<Character> characters = decompose(text, form.compatibility);
  order_marks(characters);
  if (form.compose) compose(characters);
  TracedText result;
  for (const Character& character : characters) result.append(character.code, character.origin);
  return result;
}

TracedText to_lowercase(TracedView text) {
  TracedText result;
  for (std::size_t at = 0; at < text.size();) {
    const Origin origin = text.origins[at];
    const auto code = static_cast<utf8proc_int32_t>(next_character(text.bytes, at));
    result.append(static_cast<char32_t>(utf8proc_tolower(code)), origin);
    if (code == 0x130) result.append(U'\u0307', origin);  // a dotted capital I keeps its dot
  }
  return result;
}

bool is_mark(char32_t code, bool nonspacing_only) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return category == UTF8PROC_CATEGORY_MN ||
         (!nonspacing_only &&
          (category == UTF8PROC_CATEGORY_MC || category == UTF8PROC_CATEGORY_ME));
}

bool is_control(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
         category == UTF8PROC_CATEGORY_CO;
}

std::size_t grapheme_size(std::string_view text) {
  std::size_t size = 0;
  auto last = static_cast<utf8proc_int32_t>(next_character(text, size));
  utf8proc_int32_t state = 0;
  for (std::size_t at = size; at < text.size(); size = at) {
    const auto code = static_cast<utf8proc_int32_t>(next_character(text, at));
    if (utf8proc_grapheme_break_stateful(std::exchange(last, code), code, &state)) break;
  }
  return size;
}

}  // namespace nybble::text
