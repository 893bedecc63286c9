#include "grammar/regex.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/error.h"
#include "grammar/regex_syntax.h"

namespace nybble::text::schema {
namespace {

RegexTerm in_sequence(RegexTerm first, RegexTerm second) {
  RegexTerm both;
  both.parts.push_back(std::move(first));
  both.parts.push_back(std::move(second));
  return both;
}

// Thompson's construction, and the subset construction over it. Each look-around has an automaton
// of its own. That of a look-behind reads the text from its start. That of a look-ahead starts when
// a thread passes it, and the thread then owes it a match.
class RegexMachine {
 public:
  enum class From : std::uint8_t {
    anywhere,
    start,
    later,  // the text is the rest of a longer one, and a match must begin it
  };

  RegexMachine(const RegexTerm& term, From from, std::string_view name, Budget& budget)
      : from_(from), name_(name), budget_(budget) {
    nodes_.push_back({Kind::characters, &anything_, {kMatched}});
    const int body = build(term, kMatched);
    start_ = add({Kind::choice, nullptr, {body}});
    if (from == From::anywhere) {
      const int skip = add({Kind::characters, &anything_, {start_}});
      nodes_[start_].next.push_back(skip);
    }
    seen_.resize(nodes_.size());
  }

  Automaton determinize() {
    Runs behind;
    for (const auto& [term, look] : behind_)
      behind.emplace_back(&look, look.states.empty() ? -1 : 0);
    const Key start = closure({{start_, {}}}, behind, from_ != From::later, false);
    return explore(start, budget_, [&](const Key& key, const auto& edge) {
      char32_t low = 0;
      for (const char32_t cut : cuts(key)) {
        if (low < cut) edge(low, cut - 1, after(key, low));
        low = cut;
      }
      const auto has_matched = [](const Thread& thread) {
        return thread.first == kMatched && std::ranges::all_of(thread.second, accepts);
      };
      return std::ranges::any_of(closure(key.first, key.second, false, true).first, has_matched);
    });
  }

 private:
  using Kind = RegexTerm::Kind;
  using Run = std::pair<const Automaton*, int>;  // its state is -1 once it has failed
  using Runs = std::vector<Run>;
  using Thread = std::pair<int, Runs>;               // a node, and the look-aheads that it owes
  using Key = std::pair<std::vector<Thread>, Runs>;  // with the look-behinds

  static constexpr int kMatched = 0;  // any text may follow

  struct Node {
    Kind kind;
    const RegexTerm* term;
    std::vector<int> next;
  };

  static bool accepts(const Run& run) {
    return run.second >= 0 && run.first->states[run.second].accepts;
  }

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
    if (term.kind == Kind::behind && !behind_.contains(&term)) {
      if (from_ == From::later) {
        fail(ErrorKind::unsupported,
             "{} has a look-behind or \\b in a look-ahead that is not at its start, which cannot "
             "be enforced",
             name_);
      }
      behind_[&term] = compile(in_sequence(term.parts[0], {.kind = Kind::end}), From::anywhere);
    }
    if (term.kind != Kind::choice) return add({term.kind, &term, {next}});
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

  Automaton compile(const RegexTerm& term, From from) const {
    return RegexMachine(term, from, name_, budget_).determinize();
  }

  // The rests of a text with which the look-ahead holds.
  const Automaton& ahead(const RegexTerm& term, bool at_start) {
    const auto [entry, fresh] = ahead_.try_emplace({&term, at_start});
    if (fresh) {
      Automaton rests = compile(term.parts[0], at_start ? From::start : From::later);
      entry->second = term.negated ? subtract(any_text(0, budget_), rests, budget_) : rests;
    }
    return entry->second;
  }

  // False if the debt can never be paid. One that any text would pay is dropped.
  static bool owe(Runs& debts, Run debt) {
    if (debt.second < 0 || debt.first->states.empty()) return false;
    const Automaton::State& state = debt.first->states[debt.second];
    if (state.accepts && state.has_every_character() && state.edges[0].target == debt.second) {
      return true;
    }
    const auto place = std::ranges::lower_bound(debts, debt);
    if (place == debts.end() || *place != debt) debts.insert(place, debt);
    return true;
  }

  // The threads that wait for a character or for the end.
  Key closure(std::vector<Thread> open, Runs behind, bool at_start, bool at_end) {
    ++round_;
    std::set<Thread> seen_in_debt;
    std::vector<Thread> waiting;
    while (!open.empty()) {
      Thread thread = std::move(open.back());
      open.pop_back();
      auto& [index, debts] = thread;
      budget_.spend(1 + 4 * debts.size());
      if (index == kMatched && debts.empty()) return {{thread}, {}};
      if (debts.empty() ? std::exchange(seen_[index], round_) == round_
                        : !seen_in_debt.insert(thread).second) {
        continue;
      }
      const Node& node = nodes_[index];
      bool passes = node.kind != Kind::start || at_start;
      if (node.kind == Kind::ahead) passes = owe(debts, {&ahead(*node.term, at_start), 0});
      if (node.kind == Kind::behind) {
        const auto run = std::ranges::find(behind, &behind_.at(node.term), &Run::first);
        passes = accepts(*run) != node.term->negated;
      }
      if (node.kind == Kind::characters || (node.kind == Kind::end && !at_end)) {
        waiting.push_back(std::move(thread));
      } else if (passes) {
        for (const int next : node.next) open.emplace_back(next, debts);
      }
    }
    if (waiting.empty()) return {};
    std::ranges::sort(waiting);
    return {std::move(waiting), std::move(behind)};
  }

  // Between two of these, all characters lead to the same key.
  std::vector<char32_t> cuts(const Key& key) {
    std::vector<char32_t> all;
    const auto add_runs = [&](const Runs& runs) {
      for (const auto& [automaton, state] : runs) {
        if (state < 0) continue;
        for (const Automaton::Edge& edge : automaton->states[state].edges) {
          all.insert(all.end(), {edge.low, edge.high + 1});
        }
      }
    };
    add_runs(key.second);
    for (const auto& [index, debts] : key.first) {
      if (nodes_[index].kind != Kind::characters) continue;
      const std::size_t before = all.size();
      for (const auto& [low, high] : nodes_[index].term->characters) {
        all.insert(all.end(), {low, high + 1});
      }
      add_runs(debts);
      budget_.spend((all.size() - before) / 2);
    }
    std::ranges::sort(all);
    all.erase(std::unique(all.begin(), all.end()), all.end());
    return all;
  }

  Key after(const Key& key, char32_t character) {
    budget_.spend(key.first.size() + key.second.size());
    const auto moved_on = [&](const Run& run) {
      return Run(run.first, run.second < 0 ? -1 : run.first->next(run.second, character));
    };
    std::vector<Thread> moved;
    for (const auto& [index, debts] : key.first) {
      const Node& node = nodes_[index];
      if (node.kind != Kind::characters || !contains(node.term->characters, character)) continue;
      Runs left;
      if (std::ranges::all_of(debts, [&](const Run& debt) { return owe(left, moved_on(debt)); })) {
        moved.emplace_back(node.next[0], std::move(left));
      }
    }
    Runs behind = key.second;
    std::ranges::transform(behind, behind.begin(), moved_on);
    return closure(std::move(moved), std::move(behind), false, false);
  }

  From from_;
  std::string_view name_;
  Budget& budget_;
  const RegexTerm anything_{.kind = Kind::characters, .characters = {{0, kLastCharacter}}};
  std::vector<Node> nodes_;
  std::map<const RegexTerm*, Automaton> behind_;
  std::map<std::pair<const RegexTerm*, bool>, Automaton> ahead_;
  int start_ = 0;
  std::vector<int> seen_;  // the round in which closure() last met each node
  int round_ = 0;
};

}  // namespace

Automaton compile_regex(std::string_view pattern, std::string_view name, Budget& budget) {
  const RegexTerm term = parse_regex(pattern, name, budget);
  return RegexMachine(term, RegexMachine::From::anywhere, name, budget).determinize();
}

}  // namespace nybble::text::schema
