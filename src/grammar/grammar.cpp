#include "grammar/grammar.h"

#include <algorithm>
#include <span>
#include <utility>

namespace nybble::text::schema {

Rule Grammar::add(Node node) {
  budget_.spend(40 + node.parts.size() + 8 * node.words.size());
  nodes_.push_back(std::move(node));
  return static_cast<Rule>(nodes_.size()) - 1;
}

Rule Grammar::words(std::vector<std::string> words) {
  if (words.empty()) return choice({});
  for (const std::string& word : words) budget_.spend(word.size());
  std::ranges::sort(words);
  words.erase(std::unique(words.begin(), words.end()), words.end());
  return add({.kind = Kind::words, .words = std::move(words)});
}

Rule Grammar::word(std::string word) { return words({std::move(word)}); }

Rule Grammar::marked_word(std::string word) {
  has_marks_ = true;
  return add({.kind = Kind::words, .words = {std::move(word)}, .marked = true});
}

Rule Grammar::token(std::int32_t token) { return add({.kind = Kind::token, .token = token}); }

Rule Grammar::text(Automaton text, bool escaped, int most) {
  if (text.states.empty() || text.states[0].distance > most) return choice({});
  budget_.spend(text.states.size());
  const auto stays_free = [&](const Automaton::State& state) {
    return state.has_every_character() &&
           text.states[state.edges[0].target].distance == std::max(state.distance - 1, 0);
  };
  const bool any_text = std::ranges::all_of(text.states, stays_free);
  return add({.kind = Kind::text,
              .text = std::move(text),
              .escaped = escaped,
              .any_text = any_text,
              .most = most});
}

Rule Grammar::sequence(std::vector<Rule> parts) {
  return add({.kind = Kind::sequence, .parts = std::move(parts)});
}

Rule Grammar::choice(std::vector<Rule> parts) { return add({.parts = std::move(parts)}); }

void Grammar::add_to_choice(Rule choice, Rule part) { nodes_[choice].parts.push_back(part); }

Rule Grammar::optional(Rule part) { return choice({part, sequence({})}); }

Rule Grammar::repeat(Rule part, int least, int most) {
  if (least > most) return choice({});
  const Rule some =
      add({.kind = Kind::repeat, .parts = {part}, .least = std::max(least, 1), .most = most});
  return most == 0 ? sequence({}) : least == 0 ? optional(some) : some;
}

Rule Grammar::list(Rule item, Rule separator, int least, int most) {
  const Rule later = sequence({separator, item});
  return sequence({item, repeat(later, least - 1, most == kUnbounded ? most : most - 1)});
}

Rule Grammar::selection(std::vector<Rule> items, Rule separator, int needed) {
  items.push_back(separator);
  return add({.kind = Kind::selection, .parts = std::move(items), .least = needed});
}

std::vector<bool> Grammar::prune() {
  // A choice waits for one of its parts to match something. A selection waits for the items that it
  // needs or, if it needs none, for one. Any other rule waits for all its parts.
  std::vector<std::ptrdiff_t> missing;
  missing.reserve(nodes_.size());
  std::vector<std::vector<Rule>> users(nodes_.size());
  std::vector<Rule> ready;
  for (Rule rule = 0; rule < std::ssize(nodes_); ++rule) {
    const Node& node = nodes_[rule];
    const bool selects = node.kind == Kind::selection;
    std::span<const Rule> awaited = node.parts;
    if (selects) awaited = awaited.first(node.least > 0 ? node.least : awaited.size() - 1);
    const bool any = node.kind == Kind::choice || (selects && node.least == 0);
    missing.push_back(any ? 1 : std::ssize(awaited));
    for (const Rule part : awaited) users[part].push_back(rule);
    if (missing.back() == 0) ready.push_back(rule);
  }
  std::vector<bool> matches(nodes_.size());
  while (!ready.empty()) {
    const Rule rule = ready.back();
    ready.pop_back();
    matches[rule] = true;
    for (const Rule user : users[rule]) {
      if (--missing[user] == 0) ready.push_back(user);
    }
  }
  for (Node& node : nodes_) {
    if (node.kind == Kind::choice || node.kind == Kind::selection)
      std::erase_if(node.parts, [&](Rule part) { return !matches[part]; });
  }
  return matches;
}

}  // namespace nybble::text::schema
