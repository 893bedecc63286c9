#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "jinja/budget.h"
#include "jinja/lexer.h"

namespace nybble::text::jinja {

// The parsers' place in a template. Keeps `line` at the next token's.
class TokenStream {
 public:
  TokenStream(std::string_view source, int& line) : tokens_(tokenize(source, line)), line_(line) {
    line_ = peek().line;
  }

  const Token& peek(std::size_t ahead = 0) const {
    return tokens_[std::min(at_ + ahead, tokens_.size() - 1)];
  }

  const Token& take() {
    const Token& token = peek();
    ++at_;
    line_ = peek().line;
    return token;
  }

  // `word` is a name or a symbol.
  bool sees(std::string_view word, std::size_t ahead = 0) const {
    const Token& token = peek(ahead);
    return (token.kind == Token::Kind::name || token.kind == Token::Kind::symbol) &&
           token.spelling == word;
  }

  bool accept(std::string_view word) {
    if (!sees(word)) return false;
    take();
    return true;
  }

  void expect(std::string_view word) {
    if (!accept(word)) reject_next(fmt::format("'{}'", word));
  }

  const std::string& expect_name() {
    if (peek().kind != Token::Kind::name) reject_next("a name");
    return take().spelling;
  }

  [[noreturn]] void reject_next(std::string_view wanted) const {
    if (peek().kind == Token::Kind::end) reject("expected {}, but the template ends", wanted);
    reject("expected {}, but got '{}'", wanted, peek().spelling);
  }

  std::size_t position() const { return at_; }

  bool has_name_since(std::size_t position, std::string_view name) const {
    for (; position < at_; ++position) {
      const Token& token = tokens_[position];
      if (token.kind == Token::Kind::name && token.spelling == name) return true;
    }
    return false;
  }

  Nesting descend() { return {depth_, kMaxSyntaxDepth}; }

 private:
  std::vector<Token> tokens_;
  int& line_;
  std::size_t at_ = 0;
  int depth_ = 0;
};

}  // namespace nybble::text::jinja
