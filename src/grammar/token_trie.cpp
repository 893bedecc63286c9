#include "grammar/token_trie.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/unicode.h"
#include "tokenizer/characters.h"

namespace nybble::text::schema {
namespace {

constexpr std::size_t kLongestToken = 1024;  // no real one is longer, and the depth has 16 bits

bool is_plain_text(std::string_view bytes) {
  const auto needs_escape = [](unsigned char c) { return c < 0x20 || c == '"' || c == '\\'; };
  return std::ranges::none_of(bytes, needs_escape) &&
         find_invalid_utf8(bytes) == std::string_view::npos;
}

}  // namespace

TokenTrie::TokenTrie(const std::vector<std::string>& tokens) : offsets_{0} {
  std::vector<std::int32_t> plain;
  std::vector<std::int32_t> others;
  std::map<int, std::vector<std::int32_t>> by_length{{0, {}}};
  for (std::int32_t token = 0; token < std::ssize(tokens); ++token) {
    const std::string& text = tokens[token];
    if (!text.empty() && text.size() <= kLongestToken) {
      bytes_ += text;
      longest_ = std::max(longest_, text.size());
      if (text.find(',') != std::string::npos) with_comma_.push_back(token);
      const bool is_plain = is_plain_text(text);
      (is_plain ? plain : others).push_back(token);
      if (is_plain) by_length[static_cast<int>(count_characters(text))].push_back(token);
    }
    offsets_.push_back(bytes_.size());
  }
  plain_ = grow(std::move(plain));
  others_ = grow(std::move(others));
  TokenMask mask(size());
  for (const auto& [length, members] : by_length) {
    for (const std::int32_t token : members) mask.set(token);
    plain_lengths_.push_back(length);
    plain_up_to_.push_back(mask);
  }
}

std::string_view TokenTrie::bytes(std::int32_t token) const {
  return {bytes_.data() + offsets_[token], offsets_[token + 1] - offsets_[token]};
}

TokenTrie::Tree TokenTrie::grow(std::vector<std::int32_t> tokens) const {
  std::ranges::sort(tokens, {}, [&](std::int32_t token) { return bytes(token); });
  std::vector<Node> nodes(1);
  std::vector<std::size_t> path;  // the nodes of the previous token
  const auto leave_to = [&](std::size_t depth) {
    for (; path.size() > depth; path.pop_back()) {
      nodes[path.back()].after = static_cast<std::uint32_t>(nodes.size());
    }
  };
  std::string_view previous;
  for (std::uint32_t index = 0; index < tokens.size(); ++index) {
    const std::string_view text = bytes(tokens[index]);
    leave_to(std::ranges::mismatch(text, previous).in1 - text.begin());
    while (path.size() < text.size()) {
      const auto byte = static_cast<unsigned char>(text[path.size()]);
      path.push_back(nodes.size());
      nodes.push_back(
          {.tokens_end = index, .depth = static_cast<std::uint16_t>(path.size()), .byte = byte});
    }
    nodes.back().tokens_end = index + 1;
    previous = text;
  }
  leave_to(0);
  return {std::move(nodes), std::move(tokens)};
}

TokenMask TokenTrie::readable(Matcher& matcher, Matcher::State state) const {
  TokenMask mask(size());
  if (const std::optional<int> room = matcher.string_room(state)) {
    mask =
        plain_up_to_[std::ranges::upper_bound(plain_lengths_, *room) - plain_lengths_.begin() - 1];
  } else {
    walk(plain_, matcher, state, mask);
  }
  walk(others_, matcher, state, mask);
  return mask;
}

std::vector<std::int32_t> TokenTrie::to_watch(
    const std::function<bool(std::string_view)>& watched) const {
  std::vector<std::int32_t> found = with_comma_;
  if (!watched("")) return found;
  for (const Tree* tree : {&plain_, &others_}) {
    std::string beginning;
    for (std::size_t index = 1; index < tree->nodes.size();) {
      const Node& node = tree->nodes[index];
      beginning.resize(node.depth - 1);
      beginning += static_cast<char>(node.byte);
      found.insert(found.end(), tree->tokens.begin() + tree->nodes[index - 1].tokens_end,
                   tree->tokens.begin() + node.tokens_end);
      index = node.after > index + 1 && watched(beginning) ? index + 1 : node.after;
    }
  }
  return found;
}

void TokenTrie::walk(const Tree& tree, Matcher& matcher, Matcher::State state,
                     TokenMask& mask) const {
  std::vector<Matcher::State> states(longest_ + 1, state);  // by depth
  for (std::size_t index = 1; index < tree.nodes.size();) {
    const Node& node = tree.nodes[index];
    states[node.depth] = matcher.next(states[node.depth - 1], node.byte);
    if (states[node.depth] == Matcher::kDead) {
      index = node.after;
      continue;
    }
    for (std::size_t at = tree.nodes[index - 1].tokens_end; at < node.tokens_end; ++at) {
      mask.set(tree.tokens[at]);
    }
    ++index;
  }
}

}  // namespace nybble::text::schema
