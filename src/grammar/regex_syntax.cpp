#include "grammar/regex_syntax.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <utility>

#include "base/error.h"
#include "tokenizer/characters.h"

namespace nybble::text::schema {
namespace {

constexpr int kDeepestGroup = 64;

const CharacterRanges kLineEnds = {{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}};

class RegexParser {
 public:
  RegexParser(std::string_view pattern, std::string_view name, Budget& budget)
      : text_(pattern), name_(name), budget_(budget) {}

  RegexTerm parse() {
    RegexTerm term = choice(0);
    if (at_ < text_.size()) malformed("has a ) too many");
    return term;
  }

 private:
  using Kind = RegexTerm::Kind;

  // They last to the end of the group that sets them.
  struct Flags {
    bool any_case = false;       // i
    bool lines = false;          // m
    bool dot_takes_all = false;  // s
    bool spaced = false;         // x
    bool behind = false;         // within a look-behind
  };

  [[noreturn]] void malformed(std::string_view fault) const {
    fail(ErrorKind::invalid_argument, "{} {}", name_, fault);
  }
  [[noreturn]] void unsupported(std::string_view feature) const {
    fail(ErrorKind::unsupported, "{} has {}, which cannot be enforced", name_, feature);
  }

  static RegexTerm any_of(CharacterRanges characters) {
    return {.kind = Kind::characters, .characters = std::move(characters)};
  }

  // A look-behind's automaton has read no further than where it stands.
  RegexTerm looking(RegexTerm term) const {
    if (flags_.behind && term.kind != Kind::behind) {
      unsupported("a look-ahead, \\b or $ in a look-behind");
    }
    return term;
  }
  RegexTerm look(Kind way, bool negated, RegexTerm body) const {
    return looking({.kind = way, .parts = {std::move(body)}, .negated = negated});
  }

  // \b, or else \B.
  RegexTerm word_boundary(bool wanted) const {
    const RegexTerm word = any_of(named_class('w'));
    RegexTerm ways{.kind = Kind::choice};
    for (const bool in_word : {false, true}) {
      ways.parts.push_back({.parts = {look(Kind::behind, !in_word, word),
                                      look(Kind::ahead, in_word == wanted, word)}});
    }
    return ways;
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

  // Whether any of the pattern is left.
  bool skip_spacing() {
    while (flags_.spaced && at_ < text_.size()) {
      if (sees("#")) {
        at_ = std::min(text_.find('\n', at_), text_.size());
      } else if (!take(" ") && !take("\t") && !take("\n") && !take("\r")) {
        break;
      }
    }
    return at_ < text_.size();
  }

  RegexTerm choice(int depth) {
    RegexTerm term{.kind = Kind::choice};
    do {
      RegexTerm sequence;
      while (skip_spacing() && !sees("|") && !sees(")")) {
        sequence.parts.push_back(repeated(atom(depth)));
      }
      term.parts.push_back(std::move(sequence));
    } while (take("|"));
    return term;
  }

  RegexTerm group(int depth, Flags flags) {
    if (depth == kDeepestGroup) unsupported(fmt::format("groups over {} deep", kDeepestGroup));
    const Flags outer = std::exchange(flags_, flags);
    RegexTerm term = choice(depth + 1);
    if (!take(")")) malformed("lacks a )");
    flags_ = outer;
    return term;
  }

  // After "(?".
  RegexTerm special_group(int depth) {
    Flags flags = flags_;
    if (take("=") || take("!") || take("<=") || take("<!")) {
      const bool negated = text_[at_ - 1] == '!';
      const Kind way = text_[at_ - 2] == '<' ? Kind::behind : Kind::ahead;
      flags.behind = way == Kind::behind;
      return look(way, negated, group(depth, flags));
    }
    if (take("<") || take("P<")) {
      while (character() != '>') {
      }
      return group(depth, flags);
    }
    for (bool on = true; !take(":");) {
      if (take(")")) {
        flags_ = flags;
        return {};
      }
      const char32_t letter = character();
      if (letter == 'i') flags.any_case = on;
      if (letter == 'm') flags.lines = on;
      if (letter == 's') flags.dot_takes_all = on;
      if (letter == 'x') flags.spaced = on;
      if (letter == '-') on = false;
      if (std::u32string_view(U"imsxau-").find(letter) == std::u32string_view::npos) {
        unsupported("a special group, or a flag other than i, m, s and x");
      }
    }
    return group(depth, flags);
  }

  RegexTerm atom(int depth) {
    const auto line_edge = [&](Kind way) {
      return look(way, true, any_of(all_but({{'\n', '\n'}})));
    };
    if (flags_.lines && take("^")) return line_edge(Kind::behind);
    if (flags_.lines && take("$")) return line_edge(Kind::ahead);
    if (take("^") || take("\\A")) return {.kind = Kind::start};
    if (take("$") || take("\\z") || take("\\Z")) return looking({.kind = Kind::end});
    if (take("\\b") || take("\\B")) return word_boundary(text_[at_ - 1] == 'b');
    if (take("(?")) return special_group(depth);
    if (take("(")) return group(depth, flags_);
    if (sees("*") || sees("+") || sees("?")) malformed("repeats nothing");
    if (take(".")) return any_of(all_but(flags_.dot_takes_all ? CharacterRanges() : kLineEnds));
    if (take("[")) return any_of(bracket());
    if (std::optional<CharacterRanges> named = named_set()) return any_of(*std::move(named));
    const char32_t code = literal();
    return any_of(cased({{code, code}}));
  }

  RegexTerm repeated(RegexTerm body) {
    RegexTerm term{.kind = Kind::repeat};
    skip_spacing();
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

  CharacterRanges cased(CharacterRanges ranges) {
    return flags_.any_case ? in_any_case(std::move(ranges), budget_) : ranges;
  }

  CharacterRanges bracket() {
    const bool negated = take("^");
    CharacterRanges spelled;
    CharacterRanges ranges;
    const auto take_set = [&] {
      const std::optional<CharacterRanges> named = named_set();
      if (named) ranges.insert(ranges.end(), named->begin(), named->end());
      return named.has_value();
    };
    while (!take("]")) {
      if (sees("[:") && text_.find(":]", at_ + 2) == text_.find(']', at_) - 1) {
        unsupported("a POSIX class");
      }
      if (take_set()) continue;
      const char32_t first = literal();
      spelled.emplace_back(first, first);
      if (sees("-]") || !take("-")) continue;
      if (take_set()) {
        spelled.emplace_back('-', '-');  // beside a set it stands for itself
        continue;
      }
      spelled.back().second = literal();
      if (spelled.back().second < first) malformed("has a bad range");
    }
    spelled = cased(std::move(spelled));
    ranges.insert(ranges.end(), spelled.begin(), spelled.end());
    return negated ? all_but(merged(ranges)) : merged(ranges);
  }

  // \d, \p{L} and the like, if one is next.
  std::optional<CharacterRanges> named_set() {
    if (!sees("\\") || at_ + 1 == text_.size()) return std::nullopt;
    const char letter = text_[at_ + 1];
    if (std::string_view("dDwWsSpP").find(letter) == std::string_view::npos) return std::nullopt;
    at_ += 2;
    const auto lower = static_cast<char32_t>(letter | 0x20);
    const CharacterRanges set = lower == 'p' ? property() : named_class(lower);
    budget_.spend(set.size());
    return letter >= 'a' ? set : all_but(set);
  }

  CharacterRanges property() {
    const bool braced = take("{");
    const std::size_t begin = at_;
    while (character() != '}' && braced) {
    }
    const std::string_view name = text_.substr(begin, at_ - begin - (braced ? 1 : 0));
    const std::optional<CharacterRanges> set = unicode_property(name);
    if (!set) unsupported(fmt::format("\\p{{{}}}, neither a general category nor a script", name));
    return *set;
  }

  // One character, which may be escaped.
  char32_t literal() {
    char32_t code = character();
    if (code != '\\') return code;
    code = character();
    if (const std::size_t index = std::u32string_view(U"btnvfr").find(code); index < 6) {
      return static_cast<char32_t>('\b' + index);
    }
    if (code == '0') return 0;
    if (code == 'c') return character() % 32;
    if (code == 'x') return hexadecimal(2);
    if (code == 'u') return utf16();
    if ((code >= '1' && code <= '9') || ((code | 0x20U) >= 'a' && (code | 0x20U) <= 'z')) {
      unsupported(fmt::format("\\{}", static_cast<char>(code)));
    }
    return code;
  }

  // A pair of surrogates is one character. No text has one alone.
  char32_t utf16() {
    const char32_t first = hexadecimal(4);
    const std::size_t before = at_;
    if (first >> 10 == 0xD800 >> 10 && take("\\u")) {
      if (const auto pair = surrogate_pair(first, hexadecimal(4))) return *pair;
    }
    at_ = before;
    return first;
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
  Budget& budget_;
  std::size_t at_ = 0;
  Flags flags_;
};

}  // namespace

RegexTerm parse_regex(std::string_view pattern, std::string_view name, Budget& budget) {
  return RegexParser(pattern, name, budget).parse();
}

}  // namespace nybble::text::schema
