#include "text/schema/regex_syntax.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "base/error.h"
#include "text/characters.h"
#include "text/schema/automaton.h"

namespace nybble::text::schema {
namespace {

constexpr int kDeepestGroup = 64;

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

// \d, \w or \s.
CharacterRanges named_class(char32_t letter) {
  if (letter == 'd') return {{'0', '9'}};
  if (letter == 'w') return {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
  CharacterRanges spaces{{0xFEFF, 0xFEFF}};
  for (char32_t code = 0; code <= 0x3000; ++code) {
    if (is_white_space(code) && code != 0x85) spaces.emplace_back(code, code);
  }
  return merged(spaces);
}

class RegexParser {
 public:
  RegexParser(std::string_view pattern, std::string_view name) : text_(pattern), name_(name) {}

  Regex parse() {
    Regex regex;
    const bool anchored = text_.starts_with("^(?=") || text_.starts_with("^(?!");
    if (anchored) take("^");
    while (anchored && (take("(?=") || take("(?!"))) {
      auto& list = text_[at_ - 1] == '=' ? regex.required : regex.forbidden;
      list.push_back(from_start(group(1)));
    }
    regex.body = choice(0);
    if (at_ < text_.size()) malformed("has a ) too many");
    if (anchored && regex.body.parts.size() > 1) unsupported("a look-ahead in one alternative");
    if (anchored) regex.body = from_start(std::move(regex.body));
    return regex;
  }

 private:
  using Kind = RegexTerm::Kind;

  [[noreturn]] void malformed(std::string_view fault) const {
    fail(ErrorKind::invalid_argument, "{} {}", name_, fault);
  }
  [[noreturn]] void unsupported(std::string_view feature) const {
    fail(ErrorKind::unsupported, "{} has {}, which cannot be enforced", name_, feature);
  }

  static RegexTerm from_start(RegexTerm term) {
    RegexTerm whole;
    whole.parts.push_back({.kind = Kind::start});
    whole.parts.push_back(std::move(term));
    return whole;
  }

  bool sees(std::string_view word) const { return text_.substr(at_).starts_with(word); }
  bool take(std::string_view word) {
    if (!sees(word)) return false;
    at_ += word.size();
    return true;
  }
  char32_t character() {
    if (at_ == text_.size()) malformed("ends too early");
    return next_character(text_, at_);
  }
  std::optional<int> number(int base, std::size_t digits = std::string_view::npos) {
    const std::string_view rest = text_.substr(at_, digits);
    unsigned value = INT_MAX;  // stays if it is out of range
    const char* end = std::from_chars(rest.data(), rest.data() + rest.size(), value, base).ptr;
    const auto length = static_cast<std::size_t>(end - rest.data());
    if (length == 0 || (digits != std::string_view::npos && length != digits)) return std::nullopt;
    at_ += length;
    return static_cast<int>(std::min<unsigned>(value, INT_MAX));
  }

  RegexTerm choice(int depth) {
    RegexTerm term{.kind = Kind::choice};
    do {
      RegexTerm sequence;
      while (at_ < text_.size() && !sees("|") && !sees(")")) {
        sequence.parts.push_back(repeated(atom(depth)));
      }
      term.parts.push_back(std::move(sequence));
    } while (take("|"));
    return term;
  }

  RegexTerm group(int depth) {
    if (depth > kDeepestGroup) unsupported(fmt::format("groups over {} deep", kDeepestGroup));
    RegexTerm term = choice(depth);
    if (!take(")")) malformed("lacks a )");
    return term;
  }

  RegexTerm atom(int depth) {
    if (take("^")) return {.kind = Kind::start};
    if (take("$")) return {.kind = Kind::end};
    if (sees("(?=") || sees("(?!") || sees("(?<=") || sees("(?<!")) unsupported("a look-around");
    if (take("(?<") || take("(?P<")) {
      while (character() != '>') {
      }
      return group(depth + 1);
    }
    if (take("(?:")) return group(depth + 1);
    if (sees("(?")) unsupported("flags or a special group");
    if (take("(")) return group(depth + 1);
    if (sees("*") || sees("+") || sees("?")) malformed("repeats nothing");
    RegexTerm term{.kind = Kind::characters};
    if (take(".")) {
      term.characters = all_but({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}});
    } else {
      term.characters = take("[") ? bracket() : member();
    }
    return term;
  }

  RegexTerm repeated(RegexTerm body) {
    RegexTerm term{.kind = Kind::repeat};
    const std::size_t before = at_;
    if (take("+")) {
      term.least = 1;
    } else if (take("?")) {
      term.most = 1;
    } else if (take("{")) {
      const std::optional<int> least = number(10);
      const std::optional<int> most = take(",") ? number(10) : least;
      if (!(least || most) || !take("}")) {
        at_ = before;  // a brace that stands for itself
        return body;
      }
      term.least = least.value_or(0);
      term.most = most.value_or(INT_MAX);
      if (term.least > term.most) malformed("has a count that runs backwards");
    } else if (!take("*")) {
      return body;
    }
    take("?");  // a lazy repeat matches the same texts
    term.parts.push_back(std::move(body));
    return term;
  }

  CharacterRanges bracket() {
    const auto is_one = [](const CharacterRanges& set) {
      return set.size() == 1 && set[0].first == set[0].second;
    };
    const bool negated = take("^");
    CharacterRanges ranges;
    while (!take("]")) {
      if (sees("[:")) unsupported("a POSIX class");
      CharacterRanges item = member();
      if (is_one(item) && !sees("-]") && take("-")) {
        const CharacterRanges last = member();
        if (!is_one(last) || last[0].first < item[0].first) malformed("has a bad range");
        item[0].second = last[0].first;
      }
      ranges.insert(ranges.end(), item.begin(), item.end());
    }
    return negated ? all_but(merged(ranges)) : merged(ranges);
  }

  // One character, or an escape.
  CharacterRanges member() {
    char32_t code = character();
    if (code != '\\') return {{code, code}};
    code = character();
    if (code == 'd' || code == 'w' || code == 's') return named_class(code);
    if (code == 'D' || code == 'W' || code == 'S') return all_but(named_class(code + ('a' - 'A')));
    if (const std::size_t index = std::u32string_view(U"tnvfr").find(code); index < 5) {
      code = static_cast<char32_t>('\t' + index);
    } else if (code == '0') {
      code = 0;
    } else if (code == 'x' || code == 'u') {
      code = hexadecimal(code == 'x' ? 2 : 4);
      if (code >= 0xD800 && code <= 0xDFFF) unsupported("a surrogate");
    } else if ((code >= '1' && code <= '9') || ((code | 0x20U) >= 'a' && (code | 0x20U) <= 'z')) {
      unsupported(fmt::format("\\{}", static_cast<char>(code)));
    }
    return {{code, code}};
  }

  char32_t hexadecimal(std::size_t digits) {
    const bool braced = take("{");
    const auto code =
        static_cast<char32_t>((braced ? number(16) : number(16, digits)).value_or(-1));
    if (code > kLastCharacter || (braced && !take("}"))) malformed("has a bad \\x or \\u");
    return code;
  }

  std::string_view text_;
  std::string_view name_;
  std::size_t at_ = 0;
};

}  // namespace

Regex parse_regex(std::string_view pattern, std::string_view name) {
  return RegexParser(pattern, name).parse();
}

}  // namespace nybble::text::schema
