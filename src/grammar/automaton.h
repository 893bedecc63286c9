#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace nybble::text::schema {

inline constexpr char32_t kLastCharacter = 0x10FFFF;
inline constexpr std::size_t kMostAutomatonStates = 50'000;

// Bounds the time and the memory that compiling takes.
class Budget {
 public:
  // `subject` names what is compiled, in errors.
  explicit Budget(std::string subject) : subject_(std::move(subject)) {}

  void spend(std::size_t steps);
  void check_states(std::size_t states) const;

 private:
  std::string subject_;
  std::size_t spent_ = 0;
};

// A set of texts, as a deterministic automaton over characters. It starts in state 0, and every
// state leads to one that accepts, so the empty set has no state.
struct Automaton {
  struct Edge {
    char32_t low = 0;
    char32_t high = 0;
    int target = 0;
  };
  struct State {
    bool has_every_character() const;  // and all lead to one state

    std::vector<Edge> edges;  // ascending and disjoint, with no surrogates
    bool accepts = false;
    int distance = 0;  // the fewest characters to a state that accepts
  };

  // -1 if there is no such edge.
  int next(int state, char32_t character) const;
  bool accepts(std::string_view utf8) const;

  // For building: add each state's edges in ascending order, then call trim() to drop dead ends.
  void add_edge(int state, Edge edge);
  void trim();

  std::vector<State> states;
};

// The automaton whose states are the keys that can be reached from `start`. `expand(key, edge)`
// calls `edge(low, high, next_key)` in ascending order, and returns whether the key accepts.
template <typename Key, typename Expand>
Automaton explore(const Key& start, Budget& budget, const Expand& expand) {
  std::map<Key, int> numbers{{start, 0}};
  std::vector<const Key*> keys{&numbers.begin()->first};
  Automaton automaton;
  for (int state = 0; state < std::ssize(keys); ++state) {
    budget.check_states(keys.size());
    budget.spend(8);
    automaton.states.emplace_back();
    const auto edge = [&](char32_t low, char32_t high, Key key) {
      budget.spend(2);
      const auto [place, fresh] =
          numbers.try_emplace(std::move(key), static_cast<int>(keys.size()));
      if (fresh) keys.push_back(&place->first);
      automaton.add_edge(state, {low, high, place->second});
    };
    automaton.states[state].accepts = expand(*keys[state], edge);
  }
  automaton.trim();
  return automaton;
}

// Accepts every text of at least `least` characters.
Automaton any_text(int least, Budget& budget);

Automaton one_of(const std::vector<std::string>& texts, Budget& budget);

// Accepts the texts that do not contain `end`. Its first character must not recur within `end`.
Automaton text_without(std::string_view end, Budget& budget);

Automaton intersect(const Automaton& first, const Automaton& second, Budget& budget);
Automaton subtract(const Automaton& first, const Automaton& second, Budget& budget);

}  // namespace nybble::text::schema
