#include "jinja/lexer.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "base/unicode.h"
#include "jinja/text.h"

namespace nybble::text::jinja {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool is_name_part(char c) {
  return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

// Jinja reads every line end as "\n" and drops the last.
std::string normalize_line_ends(std::string_view source) {
  std::string text;
  for (std::size_t at = 0; at < source.size(); ++at) {
    if (source.substr(at, 2) == "\r\n") ++at;
    text += source[at] == '\r' ? '\n' : source[at];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : source_(source), line_(line) {}

  std::vector<Token> run() && {
    while (at_ < source_.size()) {
      std::size_t tag = source_.find('{', at_);
      while (tag != kNotFound && peek(tag + 1) != '{' && peek(tag + 1) != '%' &&
             peek(tag + 1) != '#') {
        tag = source_.find('{', tag + 1);
      }
      text_until(std::min(tag, source_.size()));
      if (tag == kNotFound) break;
      if (peek(tag + 1) == '#') {
        comment();
      } else if (const std::size_t end = end_of_bare_tag(tag, "raw"); end != kNotFound) {
        raw(end);
      } else {
        code(peek(tag + 1) == '%');
      }
    }
    emit(Token::Kind::end, "");
    return std::move(tokens_);
  }

 private:
  char peek(std::size_t at) const { return at < source_.size() ? source_[at] : '\0'; }
  bool has(std::size_t at, std::string_view text) const {
    return source_.substr(at).starts_with(text);
  }
  std::size_t after_sign(std::size_t at) const {
    return peek(at) == '-' || peek(at) == '+' ? at + 1 : at;
  }

  void move_to(std::size_t at) {
    line_ += static_cast<int>(std::ranges::count(source_.substr(at_, at - at_), '\n'));
    at_ = at;
  }

  void emit(Token::Kind kind, std::string_view spelling) {
    tokens_.push_back({.kind = kind, .spelling = std::string(spelling), .line = line_});
  }

  // Emits the text before the tag at `tag`, less the white space that the tag removes.
  void text_until(std::size_t tag) {
    std::string_view text = source_.substr(at_, tag - at_);
    if (peek(tag + 2) == '-') {
      text = text.substr(0, skip_spaces_backward(text, text.size()));
    } else if (tag < source_.size() && peek(tag + 2) != '+' && peek(tag + 1) != '{') {
      const std::size_t line_start = text.rfind('\n') + 1;
      const bool starts_line = line_start > 0 || at_ == 0 || source_[at_ - 1] == '\n';
      if (starts_line && skip_spaces(text, line_start) == text.size()) {
        text = text.substr(0, line_start);
      }
    }
    if (!text.empty()) emit(Token::Kind::text, text);
    move_to(tag);
  }

  // If a tag closes at `at`, where the text after it starts.
  std::size_t end_of_closer(std::size_t at, std::string_view closer) const {
    const bool is_block = closer != "}}";
    if (has(at, closer)) return is_block && peek(at + 2) == '\n' ? at + 3 : at + 2;
    if (peek(at) == '-' && has(at + 1, closer)) return skip_spaces(source_, at + 3);
    if (is_block && peek(at) == '+' && has(at + 1, closer)) return at + 3;
    return kNotFound;
  }

  // If `{% word %}` is at `tag`, where the text after it starts.
  std::size_t end_of_bare_tag(std::size_t tag, std::string_view word) const {
    if (!has(tag, "{%")) return kNotFound;
    const std::size_t at = skip_spaces(source_, after_sign(tag + 2));
    if (!has(at, word)) return kNotFound;
    const std::size_t closer = skip_spaces(source_, at + word.size());
    if (word == "raw" && has(closer, "%}")) return closer + 2;  // keeps its line end
    return end_of_closer(closer, "%}");
  }

  void comment() {
    const std::size_t body = after_sign(at_ + 2);
    const std::size_t closer = source_.find("#}", body);
    if (closer == kNotFound) reject("a comment is never closed");
    const bool has_sign = closer > body && after_sign(closer - 1) == closer;
    move_to(end_of_closer(has_sign ? closer - 1 : closer, "#}"));
  }

  void raw(std::size_t body) {
    std::size_t tag = source_.find("{%", body);
    while (tag != kNotFound && end_of_bare_tag(tag, "endraw") == kNotFound) {
      tag = source_.find("{%", tag + 1);
    }
    if (tag == kNotFound) reject("'raw' has no 'endraw'");
    move_to(body);
    text_until(tag);
    move_to(end_of_bare_tag(tag, "endraw"));
  }

  void code(bool is_block) {
    const std::string_view closer = is_block ? "%}" : "}}";
    const int first_line = line_;
    emit(Token::Kind::symbol, is_block ? "{%" : "{{");
    move_to(after_sign(at_ + 2));
    open_braces_ = 0;
    while (true) {
      move_to(skip_spaces(source_, at_));
      if (at_ == source_.size()) {
        line_ = first_line;
        reject("a tag is never closed with '{}'", closer);
      }
      const std::size_t end = end_of_closer(at_, closer);
      if (end != kNotFound && (is_block || open_braces_ == 0)) {
        emit(Token::Kind::symbol, closer);
        move_to(end);
        return;
      }
      token();
    }
  }

  void token() {
    const char first = source_[at_];
    std::size_t end = at_;
    if (is_digit(first)) {
      end = number();
    } else if (first == '"' || first == '\'') {
      end = string();
    } else if (is_name_part(first)) {
      while (is_name_part(peek(end))) ++end;
      emit(Token::Kind::name, source_.substr(at_, end - at_));
    } else {
      next_character(source_, end);
      if (is_one_of(source_.substr(at_, 2), "** // == != <= >=")) {
        ++end;
      } else if (std::string_view("+-*/%~[](){}<>=.:|,").find(first) == kNotFound) {
        reject("unexpected character '{}'", source_.substr(at_, end - at_));
      }
      if (first == '{') ++open_braces_;
      if (first == '}' && open_braces_ > 0) --open_braces_;
      emit(Token::Kind::symbol, source_.substr(at_, end - at_));
    }
    move_to(end);
  }

  std::size_t skip_digits(std::size_t at) const {
    while (is_digit(peek(at)) || (peek(at) == '_' && is_digit(peek(at + 1)))) ++at;
    return at;
  }

  std::size_t number() {
    std::size_t end = skip_digits(at_);
    const std::size_t whole_end = end;
    Token::Kind kind = Token::Kind::integer;
    if (is_one_of(source_.substr(at_, 2), "0x 0X 0o 0O 0b 0B")) {
      while (is_name_part(peek(end))) ++end;
    } else if (source_[at_ - 1] != '.') {  // in `pairs.0.1` the numbers are indices
      if (peek(end) == '.' && is_digit(peek(end + 1))) end = skip_digits(end + 1);
      if ((peek(end) == 'e' || peek(end) == 'E') && is_digit(peek(after_sign(end + 1)))) {
        end = skip_digits(after_sign(end + 1));
      }
      if (end != whole_end) kind = Token::Kind::real;
    }
    emit(kind, source_.substr(at_, end - at_));
    std::erase(tokens_.back().spelling, '_');
    return end;
  }

  std::size_t string() {
    std::string text;
    std::size_t at = at_ + 1;
    while (at < source_.size() && source_[at] != source_[at_]) {
      if (source_[at] == '\\' && at + 1 < source_.size()) {
        const char letter = source_[at + 1];
        if (letter == 'N') refuse("the escape \\N");
        at = letter == '\n' ? at + 2 : append_escape(source_, at + 1, text);
        if (at == kNotFound) reject("a \\{} escape names no character", letter);
      } else {
        text += source_[at++];
      }
    }
    if (at == source_.size()) reject("a string is never closed");
    emit(Token::Kind::string, text);
    return at + 1;
  }

  std::string_view source_;
  int& line_;
  std::size_t at_ = 0;
  int open_braces_ = 0;
  std::vector<Token> tokens_;
};

}  // namespace

std::size_t append_escape(std::string_view source, std::size_t at, std::string& text) {
  constexpr std::string_view kLetters = "abfnrtv\\'\"";
  constexpr std::string_view kMeanings = "\a\b\f\n\r\t\v\\'\"";
  const char letter = source[at];
  if (const std::size_t index = kLetters.find(letter); index != kNotFound) {
    text += kMeanings[index];
    return at + 1;
  }
  const bool is_octal = letter >= '0' && letter <= '7';
  const std::size_t width = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
  if (!is_octal && width == 0) {
    text += '\\';
    return at;
  }
  const std::string_view digits = is_octal ? source.substr(at, 3) : source.substr(at + 1, width);
  const char* first = digits.data();
  std::uint32_t code = 0;
  const char* end = std::from_chars(first, first + digits.size(), code, is_octal ? 8 : 16).ptr;
  if (std::cmp_less(end - first, width) || !is_character(code)) return kNotFound;
  append_utf8(text, code);
  return static_cast<std::size_t>(end - source.data());
}

std::vector<Token> tokenize(std::string_view source, int& line) {
  line = 1;
  return Lexer(normalize_line_ends(source), line).run();
}

}  // namespace nybble::text::jinja
