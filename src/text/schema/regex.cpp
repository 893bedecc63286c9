#include "text/schema/regex.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "text/schema/regex_syntax.h"

namespace nybble::text::schema {
namespace {

// Thompson's construction, and the subset construction over it.
class RegexMachine {
 public:
  RegexMachine(const RegexTerm& term, Budget& budget) : budget_(budget) {
    nodes_.push_back({Kind::characters, &anything_, {kMatched}});
    const int body = build(term, kMatched);
    start_ = add({Kind::choice, nullptr, {body}});
    const int skip = add({Kind::characters, &anything_, {start_}});
    nodes_[start_].next.push_back(skip);
    seen_.resize(nodes_.size());
  }

  Automaton determinize() {
    return explore(closure({start_}, true, false), budget_, [&](const Set& set, const auto& edge) {
      std::set<char32_t> cuts;
      for (const int node : set) {
        if (nodes_[node].kind != Kind::characters) continue;
        budget_.spend(nodes_[node].characters->size());
        for (const auto& [low, high] : *nodes_[node].characters) cuts.insert({low, high + 1});
      }
      char32_t low = 0;
      for (const char32_t cut : cuts) {
        if (low < cut) edge(low, cut - 1, after(set, low));
        low = cut;
      }
      return closure(set, false, true) == Set{kMatched};
    });
  }

 private:
  using Kind = RegexTerm::Kind;
  using Set = std::vector<int>;

  static constexpr int kMatched = 0;  // any text may follow

  struct Node {
    Kind kind;
    const CharacterRanges* characters;
    std::vector<int> next;
  };

  int add(Node node) {
    budget_.spend(16);
    nodes_.push_back(std::move(node));
    return static_cast<int>(nodes_.size()) - 1;
  }

  // The node that matches `term` and goes on to `next`.
  int build(const RegexTerm& term, int next) {
    budget_.spend(1);
    if (term.kind == Kind::repeat) return build_repeat(term, next);
    if (term.kind == Kind::sequence) {
      for (std::size_t index = term.parts.size(); index-- > 0;)
        next = build(term.parts[index], next);
      return next;
    }
    if (term.kind != Kind::choice) return add({term.kind, &term.characters, {next}});
    Node choice{Kind::choice, nullptr, {}};
    for (const RegexTerm& part : term.parts) choice.next.push_back(build(part, next));
    return add(std::move(choice));
  }

  int build_repeat(const RegexTerm& term, int next) {
    int entry = next;
    if (term.most == INT_MAX) {
      entry = add({Kind::choice, nullptr, {next}});
      const int body = build(term.parts[0], entry);
      nodes_[entry].next.push_back(body);
    } else {
      for (int count = term.least; count < term.most; ++count) {
        const int body = build(term.parts[0], entry);
        entry = add({Kind::choice, nullptr, {body, next}});
      }
    }
    for (int count = 0; count < term.least; ++count) entry = build(term.parts[0], entry);
    return entry;
  }

  // The nodes that wait for a character or for the end.
  Set closure(Set open, bool at_start, bool at_end) {
    ++round_;
    Set waiting;
    while (!open.empty()) {
      budget_.spend(1);
      const int index = open.back();
      open.pop_back();
      if (index == kMatched) return {kMatched};
      if (std::exchange(seen_[index], round_) == round_) continue;
      const Node& node = nodes_[index];
      if (node.kind == Kind::characters || (node.kind == Kind::end && !at_end)) {
        waiting.push_back(index);
      } else if (node.kind != Kind::start || at_start) {
        open.insert(open.end(), node.next.begin(), node.next.end());
      }
    }
    std::ranges::sort(waiting);
    return waiting;
  }

  Set after(const Set& set, char32_t character) {
    budget_.spend(set.size());
    Set moved;
    for (const int index : set) {
      const Node& node = nodes_[index];
      if (node.kind != Kind::characters) continue;
      const auto range = std::ranges::lower_bound(*node.characters, character, {},
                                                  &CharacterRanges::value_type::second);
      if (range != node.characters->end() && range->first <= character)
        moved.push_back(node.next[0]);
    }
    return closure(std::move(moved), false, false);
  }

  Budget& budget_;
  const CharacterRanges anything_{{0, kLastCharacter}};
  std::vector<Node> nodes_;
  int start_ = 0;
  std::vector<int> seen_;  // the round in which closure() last met each node
  int round_ = 0;
};

std::string ipv6_pattern() {
  std::string pattern = "([0-9a-f]{1,4}:){7}[0-9a-f]{1,4}";
  const auto groups = [](int least, int most) {
    if (most == 0) return std::string();
    return fmt::format("([0-9a-f]{{1,4}}(:[0-9a-f]{{1,4}}){{{},{}}}){}", std::max(least - 1, 0),
                       most - 1, least == 0 ? "?" : "");
  };
  for (int before = 0; before < 8; ++before) {
    pattern += fmt::format("|{}::{}", groups(before, before), groups(0, 7 - before));
  }
  return pattern;
}

}  // namespace

Automaton compile_regex(std::string_view pattern, std::string_view name, Budget& budget) {
  const Regex regex = parse_regex(pattern, name);
  const auto compile = [&](const RegexTerm& term) {
    return RegexMachine(term, budget).determinize();
  };
  Automaton texts = compile(regex.body);
  for (const RegexTerm& term : regex.required) texts = intersect(texts, compile(term), budget);
  for (const RegexTerm& term : regex.forbidden) texts = subtract(texts, compile(term), budget);
  return texts;
}

std::string format_pattern(std::string_view format) {
  const std::string date =
      R"(([1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))"
      R"(|([1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)-02-29))";
  const std::string time =
      R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
  const std::string span = R"(T(\d{1,6}H(\d{1,6}M(\d{1,6}S)?)?|\d{1,6}M(\d{1,6}S)?|\d{1,6}S))";
  const std::string label = "[a-zA-Z0-9]([a-zA-Z0-9-]{0,30}[a-zA-Z0-9])?";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string path = R"(([\w.~!$&'()*+,;=:@/?-]|%[0-9a-fA-F]{2})*)";
  const auto uuid = [](std::string_view version, std::string_view variant) {
    return fmt::format("{0}{{8}}-{0}{{4}}-{1}{0}{{3}}-{2}{0}{{3}}-{0}{{12}}", "[0-9a-f]", version,
                       variant);
  };
  const std::map<std::string_view, std::string> patterns = {
      {"date", date},
      {"time", time},
      {"date-time", date + "T" + time},
      {"duration", R"(P(\d{1,6}W|(\d{1,4}Y(\d{1,6}M(\d{1,6}D)?)?|\d{1,6}M(\d{1,6}D)?|\d{1,6}D)()" +
                       span + ")?|" + span + ")"},
      {"uuid", uuid("[0-9a-f]", "[0-9a-f]")},
      {"uuid4", uuid("4", "[89ab]")},
      {"hostname", label + R"((\.)" + label + "){0,5}"},
      {"email", R"([\w+-]{1,24}(\.[\w+-]{1,12}){0,3}@()" + label + R"(\.){1,4}[a-z]{2,12})"},
      {"ipv4", octet + R"((\.)" + octet + "){3}"},
      {"ipv6", ipv6_pattern()},
      {"uri", R"([a-z][a-z0-9+.-]{0,15}://[a-zA-Z0-9-]+(\.[a-zA-Z0-9-]+)*(:[1-9]\d{0,3})?([/?])" +
                  path + ")?(#" + path + ")?"},
  };
  const auto found = patterns.find(format);
  return found == patterns.end() ? "" : "^(" + found->second + ")$";
}

}  // namespace nybble::text::schema
