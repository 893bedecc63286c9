#include "tokenizer/regex_dialect.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/error.h"
#include "tokenizer/characters.h"
#include "tokenizer/unicode_versions.h"

namespace nybble::text {
namespace {

// These are the insides of character classes. PCRE2's own \s would take U+180E too.
constexpr std::string_view kSpace =
    R"(\t-\r\x20\x{85}\x{A0}\x{1680}\x{2000}-\x{200A}\x{2028}\x{2029}\x{202F}\x{205F}\x{3000})";
constexpr std::string_view kNotSpace =
    R"(\x00-\x08\x0E-\x1F!-\x{84}\x{86}-\x{9F}\x{A1}-\x{167F}\x{1681}-\x{1FFF}\x{200B}-\x{2027})"
    R"(\x{202A}-\x{202E}\x{2030}-\x{205E}\x{2060}-\x{2FFF}\x{3001}-\x{10FFFF})";
constexpr std::string_view kEnclosedLetters =
    R"(\x{24B6}-\x{24E9}\x{1F130}-\x{1F149}\x{1F150}-\x{1F169}\x{1F170}-\x{1F189})";
// Oniguruma counts these as word characters only outside brackets.
constexpr std::string_view kLatin1Numbers = R"(\xB2\xB3\xB9\xBC-\xBE)";

std::string category(std::string_view name) {
  std::string members = fmt::format("\\p{{{}}}", name);
  for (const CharacterRange& range : kAddedSinceUnicode14) {
    if (!range.category.starts_with(name)) continue;
    members += fmt::format("\\x{{{:X}}}-\\x{{{:X}}}", std::uint32_t{range.first},
                           std::uint32_t{range.last});
  }
  return members;
}

std::string word_characters(bool in_brackets) {
  return fmt::format("{}{}{}{}{}{}{}", category("L"), category("M"), category("Nd"), category("Nl"),
                     category("Pc"), kEnclosedLetters, in_brackets ? "" : kLatin1Numbers);
}

class Translator {
 public:
  explicit Translator(std::string_view pattern) : pattern_(pattern), rest_(pattern) {}

  std::string run() {
    while (!rest_.empty()) {
      if (rest_[0] == '{' && interval()) continue;
      if (std::string_view("*+?").find(rest_[0]) == std::string_view::npos) atom_ = out_.size();
      if (take("\\")) {
        escape(false);
      } else if (take("[")) {
        brackets();
      } else if (take("(")) {
        open_group();
      } else {
        if (rest_[0] == ')' && !groups_.empty()) {
          atom_ = groups_.back();
          groups_.pop_back();
        }
        out_ += character();
      }
    }
    return out_;
  }

 private:
  [[noreturn]] void refuse(std::string_view what) const {
    fail(ErrorKind::unsupported, "the pattern {} uses {}, which is not supported", pattern_, what);
  }

  bool take(std::string_view prefix) {
    if (!rest_.starts_with(prefix)) return false;
    rest_.remove_prefix(prefix.size());
    return true;
  }

  std::string_view take_bytes(std::size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view character() {
    if (rest_.empty()) fail(ErrorKind::bad_file, "the pattern {} ends too early", pattern_);
    std::size_t length = 0;
    next_character(rest_, length);
    return take_bytes(length);
  }

  // In Ruby {,n} is {0,n}, and {n,m}+ and {n}? repeat the repetition.
  bool interval() {
    const std::size_t close = rest_.find_first_not_of("0123456789,", 1);
    if (close == std::string_view::npos || rest_[close] != '}') return false;
    const std::string_view bounds = rest_.substr(1, close - 1);
    const auto commas = std::ranges::count(bounds, ',');
    if (bounds.empty() || bounds == "," || commas > 1) return false;
    rest_.remove_prefix(close + 1);
    out_ += fmt::format("{{{}{}}}", bounds[0] == ',' ? "0" : "", bounds);
    if (rest_.starts_with('+') || (commas == 0 && rest_.starts_with('?'))) {
      out_.insert(atom_, "(?:") += ')';
    }
    return true;
  }

  void open_group() {
    groups_.push_back(out_.size());
    out_ += '(';
    if (rest_.starts_with('*')) refuse("a callout, (*");
    if (!take("?")) return;
    for (const std::string_view kind : {":", "=", "!", ">", "<", "i:", "-i:"}) {
      if (!take(kind)) continue;
      out_ += fmt::format("?{}", kind);
      return;
    }
    // Further in, (?i) takes the rest of its group, alternatives and all, as one item.
    if (out_.size() != 1 || !take("i)")) refuse(fmt::format("the group (?{}", character()));
    groups_.pop_back();
    out_ += "?i)";
  }

  // Brackets within brackets add their members.
  void brackets() {
    out_ += take("^") ? "[^" : "[";
    if (take("]")) out_ += "\\]";
    for (int depth = 1; depth > 0;) {
      if (take("&&")) refuse("the intersection &&");
      if (take("[:")) refuse("a POSIX class");
      if (take("[^")) refuse("a negated class within a class");
      if (take("[")) {
        ++depth;
      } else if (take("]")) {
        --depth;
      } else if (take("\\")) {
        escape(true);
      } else {
        out_ += character();
      }
    }
    out_ += ']';
  }

  void escape(bool in_brackets) {
    const std::string_view name = character();
    const char letter = name[0];
    const bool upper = letter >= 'A' && letter <= 'Z';
    if (letter == 'S' && in_brackets) {
      members(kNotSpace, false, true);
    } else if (letter == 's' || letter == 'S') {
      members(kSpace, upper, in_brackets);
    } else if (letter == 'd' || letter == 'D') {
      members(category("Nd"), upper, in_brackets);
    } else if (letter == 'w' || letter == 'W') {
      members(word_characters(in_brackets), upper, in_brackets);
    } else if (letter == 'h' || letter == 'H') {
      members("0-9A-Fa-f", upper, in_brackets);
    } else if (letter == 'p' || letter == 'P') {
      property(upper, in_brackets);
    } else if ((letter == 'b' || letter == 'B') && !in_brackets) {
      out_ += fmt::format("(?:(?<=[{0}])(?{1}[{0}])|(?<![{0}])(?{2}[{0}]))", word_characters(false),
                          upper ? '=' : '!', upper ? '!' : '=');
    } else if (letter == 'u') {
      out_ += fmt::format("\\x{{{}}}", take_bytes(4));
    } else if (letter == 'x' && rest_.starts_with('{')) {
      out_ += fmt::format("\\x{}", take_bytes(rest_.find('}') + 1));
    } else if (letter == 'v') {
      out_ += "\\x0B";
    } else if ((upper || (letter >= 'a' && letter <= 'z')) &&
               std::string_view("aefnrtxzAZR").find(letter) == std::string_view::npos) {
      refuse(fmt::format("\\{}", name));
    } else {
      out_ += fmt::format("\\{}", name);
    }
  }

  void property(bool negated, bool in_brackets) {
    const std::size_t close = rest_.find('}');
    if (!rest_.starts_with('{') || close == std::string_view::npos) refuse("\\p without braces");
    std::string_view name = take_bytes(close + 1).substr(1, close - 1);
    if (name.starts_with('^')) {
      negated = !negated;
      name.remove_prefix(1);
    }
    if (name.size() > 2) {
      // A bare script name would take that script's extensions too.
      members(fmt::format("\\{}{{sc:{}}}", negated ? 'P' : 'p', name), false, in_brackets);
    } else if (negated && in_brackets) {
      out_ += fmt::format("\\P{{{}}}", name);
    } else {
      members(category(name), negated, in_brackets);
    }
  }

  void members(std::string_view set, bool negated, bool in_brackets) {
    if (!in_brackets) {
      out_ += fmt::format("[{}{}]", negated ? "^" : "", set);
      return;
    }
    if (negated) refuse("a negated shorthand within a class");
    out_ += set;
    if (take("-")) out_ += "\\-";  // after a set it starts no range
  }

  std::string_view pattern_;
  std::string_view rest_;
  std::string out_;
  std::size_t atom_ = 0;             // where in out_ the item that a quantifier would repeat starts
  std::vector<std::size_t> groups_;  // where the open groups start
};

}  // namespace

std::string pcre2_from_oniguruma(std::string_view pattern) { return Translator(pattern).run(); }

}  // namespace nybble::text
