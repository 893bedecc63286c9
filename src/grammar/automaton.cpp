#include "grammar/automaton.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "tokenizer/characters.h"

namespace nybble::text::schema {
namespace {

constexpr std::size_t kMostCompileSteps = 10'000'000;
constexpr char32_t kFirstSurrogate = 0xD800;
constexpr char32_t kLastSurrogate = 0xDFFF;

std::u32string characters_of(std::string_view utf8) {
  std::u32string characters;
  for (std::size_t at = 0; at < utf8.size();) characters += next_character(utf8, at);
  return characters;
}

// The texts of `first` that `second` has, or those that it lacks.
Automaton product(const Automaton& first, const Automaton& second, bool shared, Budget& budget) {
  if (first.states.empty()) return {};
  using Pair = std::pair<int, int>;  // the second is -1 once the text has left `second`
  const std::vector<Automaton::Edge> none;
  return explore(Pair(0, second.states.empty() ? -1 : 0), budget, [&](Pair at, const auto& edge) {
    const auto& others = at.second < 0 ? none : second.states[at.second].edges;
    budget.spend(first.states[at.first].edges.size() + others.size());
    auto other = others.begin();
    for (const Automaton::Edge& own : first.states[at.first].edges) {
      for (char32_t low = own.low; low <= own.high;) {
        while (other != others.end() && other->high < low) ++other;
        const bool inside = other != others.end() && other->low <= low;
        char32_t high = own.high;
        if (other != others.end())
          high = std::min<char32_t>(high, inside ? other->high : other->low - 1);
        if (inside || !shared) edge(low, high, Pair(own.target, inside ? other->target : -1));
        low = high + 1;
      }
    }
    return first.states[at.first].accepts &&
           shared == (at.second >= 0 && second.states[at.second].accepts);
  });
}

}  // namespace

void Budget::spend(std::size_t steps) {
  spent_ += steps;
  if (spent_ <= kMostCompileSteps) return;
  fail(ErrorKind::unsupported, "{} is too complex: compiling it takes over {} steps", subject_,
       kMostCompileSteps);
}

void Budget::check_states(std::size_t states) const {
  if (states <= kMostAutomatonStates) return;
  fail(ErrorKind::unsupported,
       "{} is too complex: a pattern, minLength or multipleOf in it needs over {} states", subject_,
       kMostAutomatonStates);
}

bool Automaton::State::has_every_character() const {
  return edges.size() == 2 && edges[0].low == 0 && edges[0].high == kFirstSurrogate - 1 &&
         edges[1].low == kLastSurrogate + 1 && edges[1].high == kLastCharacter &&
         edges[0].target == edges[1].target;
}

int Automaton::next(int state, char32_t character) const {
  const std::vector<Edge>& edges = states[state].edges;
  const auto edge = std::ranges::lower_bound(edges, character, {}, &Edge::high);
  return edge != edges.end() && edge->low <= character ? edge->target : -1;
}

bool Automaton::accepts(std::string_view utf8) const {
  int state = states.empty() ? -1 : 0;
  for (std::size_t at = 0; at < utf8.size() && state >= 0;) {
    state = next(state, next_character(utf8, at));
  }
  return state >= 0 && states[state].accepts;
}

void Automaton::add_edge(int state, Edge edge) {
  std::vector<Edge>& edges = states[state].edges;
  for (const Edge& part :
       {Edge{edge.low, std::min<char32_t>(edge.high, kFirstSurrogate - 1), edge.target},
        Edge{std::max<char32_t>(edge.low, kLastSurrogate + 1), edge.high, edge.target}}) {
    if (part.low > part.high) continue;
    if (!edges.empty() && edges.back().target == part.target && edges.back().high + 1 == part.low) {
      edges.back().high = part.high;
    } else {
      edges.push_back(part);
    }
  }
}

void Automaton::trim() {
  std::vector<std::vector<int>> sources(states.size());
  std::vector<int> live;  // nearest first
  for (int state = 0; state < std::ssize(states); ++state) {
    for (const Edge& edge : states[state].edges) sources[edge.target].push_back(state);
    states[state].distance = states[state].accepts ? 0 : -1;
    if (states[state].accepts) live.push_back(state);
  }
  for (std::size_t index = 0; index < live.size(); ++index) {
    const int state = live[index];
    for (const int source : sources[state]) {
      if (states[source].distance >= 0) continue;
      states[source].distance = states[state].distance + 1;
      live.push_back(source);
    }
  }
  std::vector<int> numbers;
  numbers.reserve(states.size());
  int count = 0;
  for (const State& state : states) numbers.push_back(state.distance < 0 ? -1 : count++);
  std::erase_if(states, [](const State& state) { return state.distance < 0; });
  for (State& state : states) {
    for (Edge& edge : state.edges) edge.target = numbers[edge.target];
    std::erase_if(state.edges, [](const Edge& edge) { return edge.target < 0; });
  }
}

Automaton any_text(int least, Budget& budget) {
  return explore(least, budget, [](int missing, const auto& edge) {
    edge(0, kLastCharacter, std::max(missing - 1, 0));
    return missing == 0;
  });
}

Automaton one_of(const std::vector<std::string>& texts, Budget& budget) {
  std::set<std::u32string> words;
  for (const std::string& text : texts) words.insert(characters_of(text));
  return explore(std::u32string(), budget, [&](const std::u32string& start, const auto& edge) {
    budget.spend(start.size());
    for (auto word = words.upper_bound(start); word != words.end() && word->starts_with(start);) {
      const char32_t character = (*word)[start.size()];
      edge(character, character, start + character);
      word = words.lower_bound(start + static_cast<char32_t>(character + 1));
    }
    return words.contains(start);
  });
}

Automaton text_without(std::string_view end, Budget& budget) {
  const std::u32string word = characters_of(end);
  return explore(std::size_t{0}, budget, [&](std::size_t matched, const auto& edge) {
    if (matched == word.size()) return false;
    char32_t low = 0;
    for (const char32_t character : std::set{word[0], word[matched]}) {
      if (low < character) edge(low, character - 1, 0);
      edge(character, character, character == word[matched] ? matched + 1 : 1);
      low = character + 1;
    }
    edge(low, kLastCharacter, 0);
    return true;
  });
}

Automaton intersect(const Automaton& first, const Automaton& second, Budget& budget) {
  return product(first, second, true, budget);
}

Automaton subtract(const Automaton& first, const Automaton& second, Budget& budget) {
  return product(first, second, false, budget);
}

}  // namespace nybble::text::schema
