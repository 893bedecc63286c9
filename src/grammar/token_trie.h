#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/matcher.h"

namespace nybble::text::schema {

// One bit for each token.
class TokenMask {
 public:
  explicit TokenMask(std::size_t tokens) : words((tokens + 63) / 64) {}

  void set(std::int32_t token, bool allowed = true) {
    const std::uint64_t bit = std::uint64_t{1} << (token % 64);
    words[token / 64] = allowed ? words[token / 64] | bit : words[token / 64] & ~bit;
  }

  bool has(std::int32_t token) const { return (words[token / 64] >> (token % 64) & 1) != 0; }

  std::vector<std::uint64_t> words;
};

// A vocabulary, laid out for finding all the tokens that a matcher can read. Immutable.
class TokenTrie {
 public:
  // Each token's bytes, by id. An empty one is never allowed.
  explicit TokenTrie(const std::vector<std::string>& tokens);

  std::size_t size() const { return offsets_.size() - 1; }
  std::string_view bytes(std::int32_t token) const;

  TokenMask readable(Matcher& matcher, Matcher::State state) const;

  // The tokens that might complete a duplicate: those with a comma, and those for which `watched`
  // holds of every shorter prefix. A token may be listed twice.
  std::vector<std::int32_t> to_watch(const std::function<bool(std::string_view)>& watched) const;

 private:
  // In preorder, so that a walk reads memory forwards and skips a subtree in one step.
  struct Node {
    std::uint32_t after = 0;       // the first node past its subtree
    std::uint32_t tokens_end = 0;  // its tokens start at the previous node's end
    std::uint16_t depth = 0;
    unsigned char byte = 0;
  };
  struct Tree {
    std::vector<Node> nodes;  // the root first
    std::vector<std::int32_t> tokens;
  };

  Tree grow(std::vector<std::int32_t> tokens) const;
  void walk(const Tree& tree, Matcher& matcher, Matcher::State state, TokenMask& mask) const;

  std::string bytes_;
  std::vector<std::size_t> offsets_;
  std::size_t longest_ = 0;
  std::vector<std::int32_t> with_comma_;

  // Nearly all tokens are plain: they hold whole characters that need no escape in a JSON string.
  // Inside a free string only their lengths matter, so their masks are computed in advance.
  Tree plain_;
  Tree others_;
  std::vector<TokenMask> plain_up_to_;  // by the count of characters, while that adds tokens
  std::vector<int> plain_lengths_;      // those counts, ascending
};

}  // namespace nybble::text::schema
