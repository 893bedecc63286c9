#include "grammar/matcher.h"

#include <algorithm>
#include <array>
#include <bit>
#include <string_view>
#include <utility>

#include "base/error.h"

namespace nybble::text::schema {
namespace {

// A state takes 1 kB, and a place 100 bytes.
constexpr std::size_t kKeptStates = 4096;
constexpr std::size_t kKeptPlaces = 100'000;
// Nested alternatives that read alike can double the places at each level. The reply then follows
// only some of them, which is safe: each can be completed.
constexpr std::size_t kMostPlaces = 2048;
// For one token. Making a state counts 256, and a place 16.
constexpr std::size_t kMostTokenSteps = 8'000'000;

int hexadecimal_digit(unsigned char byte) {
  if (byte >= '0' && byte <= '9') return byte - '0';
  const int letter = byte | 0x20;
  return letter >= 'a' && letter <= 'f' ? letter - 'a' + 10 : -1;
}

}  // namespace

std::size_t Matcher::PlaceHash::operator()(const Place& place) const {
  std::uint64_t hash = 0;
  for (const std::int64_t field : std::array<std::int64_t, 6>{
           place.rule, place.parent, place.index, place.count, place.bits, place.missing}) {
    hash = (hash ^ static_cast<std::uint64_t>(field)) * 0x9E3779B97F4A7C15U;
    hash ^= hash >> 32;
  }
  return hash;
}

Matcher::Matcher(Grammar grammar, Rule root) : grammar_(std::move(grammar)) {
  number(Places());
  open_.push_back(number(Place{.rule = root}));
  start_ = settle();
}

Matcher::State Matcher::find_move(State state, unsigned char byte) {
  const State target = move(state, byte, /*through_marks=*/true);
  moves_[static_cast<std::size_t>(state) * 256 + byte] = target;
  return target;
}

Matcher::State Matcher::next_unmarked(State state, unsigned char byte) {
  return move(state, byte, /*through_marks=*/false);
}

bool Matcher::is_marked(State state, unsigned char byte) const {
  return has_marks() && std::ranges::any_of(states_[state]->first, [&](int index) {
           const Grammar::Node& node = grammar_[places_[index].rule];
           return node.marked && node.words[0][0] == static_cast<char>(byte);
         });
}

bool Matcher::is_within_marks(State state) const {
  return std::ranges::any_of(states_[state]->first,
                             [&](int index) { return within_marks_[index]; });
}

Matcher::State Matcher::move(State state, unsigned char byte, bool through_marks) {
  spend(states_[state]->first.size());
  for (const int index : states_[state]->first) {
    const Place place = places_[index];
    const Grammar::Kind kind = grammar_[place.rule].kind;
    if (kind == Grammar::Kind::token || (grammar_[place.rule].marked && !through_marks)) continue;
    const auto moved =
        kind == Grammar::Kind::words ? move_in_words(place, byte) : move_in_text(place, byte);
    if (moved) open_.push_back(number(*moved));
  }
  return settle();
}

Matcher::State Matcher::next_by_token(State state, std::int32_t token) {
  for (const int index : states_[state]->first) {
    const Grammar::Node& node = grammar_[places_[index].rule];
    if (node.kind == Grammar::Kind::token && node.token == token) {
      open_.push_back(places_[index].parent);
    }
  }
  return settle();
}

std::vector<std::int32_t> Matcher::tokens(State state) const {
  std::vector<std::int32_t> found;
  for (const int index : states_[state]->first) {
    const Grammar::Node& node = grammar_[places_[index].rule];
    if (node.kind == Grammar::Kind::token) found.push_back(node.token);
  }
  return found;
}

std::optional<int> Matcher::string_room(State state) const {
  std::optional<int> room;
  for (const int index : states_[state]->first) {
    const Place& place = places_[index];
    const Grammar::Node& node = grammar_[place.rule];
    if (node.any_text && node.escaped && place.partial == whole) {
      room = std::max(room.value_or(0), node.most - place.count);
    } else if (node.words.size() != 1 || node.words[0] != "\"") {
      return std::nullopt;
    }
  }
  return room;
}

// The place's word is the first that starts with the bytes read.
std::optional<Matcher::Place> Matcher::move_in_words(Place place, unsigned char byte) const {
  const std::vector<std::string>& words = grammar_[place.rule].words;
  const std::string_view read = std::string_view(words[place.index]).substr(0, place.count);
  const auto next_byte = [&](const std::string& word) {
    if (!word.starts_with(read)) return 256;
    return word.size() == read.size() ? -1 : static_cast<unsigned char>(word[read.size()]);
  };
  const auto word =
      std::ranges::lower_bound(words.begin() + place.index, words.end(), int{byte}, {}, next_byte);
  if (word == words.end() || next_byte(*word) != byte) return std::nullopt;
  place.index = word - words.begin();
  ++place.count;
  return place;
}

std::optional<Matcher::Place> Matcher::move_in_text(Place place, unsigned char byte) const {
  const auto begin = [&](std::uint8_t partial, int missing, char32_t bits) {
    place.partial = partial;
    place.missing = static_cast<std::uint8_t>(missing);
    place.bits = bits;
  };
  const bool escaped = grammar_[place.rule].escaped;
  if (place.partial == whole) {
    if (escaped && (byte == '"' || byte < 0x20)) return std::nullopt;
    if (escaped && byte == '\\') {
      begin(backslash, 1, 0);
      return narrow(place, 0, 0xFFFF);
    }
    if (byte < 0x80) return narrow(place, byte, byte);
    const int length = std::countl_one(byte);
    if (length < 2 || length > 4) return std::nullopt;
    begin(static_cast<std::uint8_t>(length), length - 1, byte & (0x7FU >> length));
  } else if (place.partial == backslash && byte == 'u') {
    begin(hexadecimal, 4, 0);
  } else if (place.partial == backslash) {
    const std::size_t which = std::string_view(R"("\/bfnrt)").find(static_cast<char>(byte));
    if (which == std::string_view::npos) return std::nullopt;
    begin(hexadecimal, 0, static_cast<char32_t>("\"\\/\b\f\n\r\t"[which]));
  } else if (place.partial == hexadecimal) {
    const int digit = hexadecimal_digit(byte);
    if (digit < 0) return std::nullopt;
    begin(hexadecimal, place.missing - 1, place.bits << 4 | digit);
  } else if ((byte & 0xC0) != 0x80) {
    return std::nullopt;
  } else if (place.partial == settled) {
    begin(place.missing == 1 ? whole : settled, place.missing - 1, 0);
    return place;
  } else {
    begin(place.partial, place.missing - 1, place.bits << 6 | (byte & 0x3FU));
  }
  constexpr std::array<char32_t, 5> kShortest{0, 0, 0x80, 0x800, 0x10000};  // by length of UTF-8
  const bool is_utf8 = place.partial != hexadecimal;
  const int shift = place.missing * (is_utf8 ? 6 : 4);
  const char32_t low = place.bits << shift;
  return narrow(place, std::max<char32_t>(low, is_utf8 ? kShortest[place.partial] : 0),
                low | ((1U << shift) - 1));
}

// The place's character lies from `low` to `high`. Takes it, if its edge is known by now.
std::optional<Matcher::Place> Matcher::narrow(Place place, char32_t low, char32_t high) const {
  const Grammar::Node& node = grammar_[place.rule];
  const auto& edges = node.text.states[place.index].edges;
  for (auto edge = std::ranges::lower_bound(edges, low, {}, &Automaton::Edge::high);
       low <= high && edge != edges.end() && edge->low <= high; ++edge) {
    if (node.text.states[edge->target].distance >= node.most - place.count) continue;
    // Where any continuation bytes will do, forgetting the bits saves thousands of states.
    const bool any_ending = place.partial < backslash && edge->low <= low && high <= edge->high &&
                            high - low + 1 == 1U << (6 * place.missing);
    if (place.missing > 0 && !any_ending) return place;
    place.index = edge->target;
    place.count += node.most == kUnbounded ? 0 : 1;
    place.partial = place.missing > 0 ? settled : whole;
    place.bits = 0;
    return place;
  }
  return std::nullopt;
}

// The state of the open places and of all that they lead to without reading.
Matcher::State Matcher::settle() {
  if (open_.empty()) return kDead;
  ++round_;
  Places found;
  while (!open_.empty() && found.first.size() < kMostPlaces) {
    const int index = open_.back();
    open_.pop_back();
    spend(1);
    if (index == kNoParent) {
      found.second = true;
    } else if (std::exchange(seen_[index], round_) != round_ && expand(Place(places_[index]))) {
      found.first.push_back(index);
    }
  }
  open_.clear();
  std::ranges::sort(found.first);
  return number(std::move(found));
}

// Opens what follows the place without reading. True if it can also read.
bool Matcher::expand(const Place& place) {
  using enum Grammar::Kind;
  const Grammar::Node& node = grammar_[place.rule];
  const auto enter = [&](Rule rule, int parent) { open_.push_back(number(Place{rule, parent})); };
  const auto at = [&](std::int64_t index) {
    return number(Place{place.rule, place.parent, index});
  };
  switch (node.kind) {
    case token:
      return true;
    case words: {
      const std::string& word = node.words[place.index];
      if (std::ssize(word) > place.count) return true;
      open_.push_back(place.parent);
      return place.index + 1 < std::ssize(node.words) &&
             node.words[place.index + 1].starts_with(word);
    }
    case text:
      if (place.partial != whole) return true;
      if (node.text.states[place.index].accepts) open_.push_back(place.parent);
      return narrow(place, 0, kLastCharacter).has_value();
    case sequence:
      if (node.parts.empty()) {
        open_.push_back(place.parent);
      } else {
        const bool last = place.index + 1 == std::ssize(node.parts);
        enter(node.parts[place.index], last ? place.parent : at(place.index + 1));
      }
      break;
    case choice:
      for (const Rule part : node.parts) enter(part, place.parent);
      break;
    case repeat:
      if (place.index >= node.least) open_.push_back(place.parent);
      if (place.index < node.most) {
        const bool counts = node.most != kUnbounded || place.index < node.least;
        enter(node.parts[0], at(place.index + (counts ? 1 : 0)));
      }
      break;
    case selection:
      expand_selection(place);
      break;
  }
  return false;
}

// The place's count is 1 after an item, and 0 before one.
void Matcher::expand_selection(const Place& place) {
  const Grammar::Node& node = grammar_[place.rule];
  const auto enter = [&](Rule rule, std::int64_t selected, int count) {
    const int parent = number(Place{place.rule, place.parent, selected, count});
    open_.push_back(number(Place{rule, parent}));
  };
  if (place.count == 1) {
    const auto selected = static_cast<std::uint64_t>(place.index);
    if (std::countr_one(selected) >= node.least) open_.push_back(place.parent);
    if (std::popcount(selected) + 1 < std::ssize(node.parts)) {
      enter(node.parts.back(), place.index, 0);
    }
    return;
  }
  for (std::size_t item = 0; item + 1 < node.parts.size(); ++item) {
    const std::int64_t bit = std::int64_t{1} << item;
    if ((place.index & bit) == 0) enter(node.parts[item], place.index | bit, 1);
  }
}

int Matcher::number(const Place& place) {
  const auto [entry, fresh] = place_numbers_.try_emplace(place, static_cast<int>(places_.size()));
  if (fresh) {
    places_.push_back(place);
    const Grammar::Node& node = grammar_[place.rule];
    const bool opens = node.kind == Grammar::Kind::sequence && !node.parts.empty() &&
                       grammar_[node.parts[0]].marked;
    within_marks_.push_back(node.marked || opens ||
                            (place.parent != kNoParent && within_marks_[place.parent]));
    seen_.push_back(0);
    spend(16);
  }
  return entry->second;
}

Matcher::State Matcher::number(Places places) {
  const auto [entry, fresh] =
      state_numbers_.try_emplace(std::move(places), static_cast<State>(states_.size()));
  if (fresh) {
    states_.push_back(&entry->first);
    moves_.resize(moves_.size() + 256, kUnknown);
    spend(256);
  }
  return entry->second;
}

void Matcher::spend(std::size_t steps) {
  steps_ += steps;
  if (steps_ <= kMostTokenSteps) return;
  fail(ErrorKind::unsupported, "the schema is too complex: one token takes over {} steps",
       kMostTokenSteps);
}

bool Matcher::tidy(State& state) {
  steps_ = 0;
  if (states_.size() < kKeptStates && places_.size() < kKeptPlaces) return false;
  Places kept = *states_[state];
  const std::vector<Place> old = std::exchange(places_, {});
  place_numbers_.clear();
  within_marks_.clear();
  seen_.clear();
  state_numbers_.clear();
  states_.clear();
  moves_.clear();

  // A parent is always older than its child.
  std::vector<bool> needed(old.size());
  for (const int index : kept.first) needed[index] = true;
  for (std::size_t index = old.size(); index-- > 0;) {
    if (needed[index] && old[index].parent != kNoParent) needed[old[index].parent] = true;
  }
  std::vector<int> numbers(old.size());
  for (std::size_t index = 0; index < old.size(); ++index) {
    if (!needed[index]) continue;
    Place place = old[index];
    if (place.parent != kNoParent) place.parent = numbers[place.parent];
    numbers[index] = number(place);
  }
  for (int& index : kept.first) index = numbers[index];
  number(Places());
  state = number(std::move(kept));
  return true;
}

}  // namespace nybble::text::schema
