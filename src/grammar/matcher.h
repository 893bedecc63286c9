#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "grammar/grammar.h"

namespace nybble::text::schema {

// Follows a pruned grammar byte by byte. A state is the set of places that the text so far may have
// reached, each with its stack. States and their moves are made when first needed and then kept, so
// most moves are one look-up.
class Matcher {
 public:
  using State = std::int32_t;

  static constexpr State kDead = 0;

  Matcher(Grammar grammar, Rule root);

  State start() const { return start_; }

  State next(State state, unsigned char byte) {
    const State known = moves_[static_cast<std::size_t>(state) * 256 + byte];
    return known != kUnknown ? known : find_move(state, byte);
  }
  State next_by_token(State state, std::int32_t token);

  // See Grammar::marked_word().
  bool has_marks() const { return grammar_.has_marks(); }
  bool is_marked(State state, unsigned char byte) const;
  bool is_within_marks(State state) const;  // some place is between marked brackets
  State next_unmarked(State state, unsigned char byte);

  bool accepts(State state) const { return states_[state]->second; }
  bool can_continue(State state) const { return !states_[state]->first.empty(); }

  // The marker tokens that may come next.
  std::vector<std::int32_t> tokens(State state) const;

  // Within a JSON string that may hold any text: how many more characters it has room for.
  std::optional<int> string_room(State state) const;

  // Call this between tokens. It renews the budget of steps. If many states are cached, it drops
  // all but `state`, renumbers that one, and returns true.
  bool tidy(State& state);

  // Throws once that budget is used up.
  void spend(std::size_t steps);

 private:
  static constexpr State kUnknown = -1;
  static constexpr int kNoParent = -1;

  // How far a character of a text has been read. 2 to 4 are the lengths of UTF-8.
  enum Partial : std::uint8_t { whole = 0, backslash = 5, hexadecimal, settled };

  // A place in a rule, and the one to go on from when the rule ends.
  struct Place {
    Rule rule = 0;
    int parent = kNoParent;
    std::int64_t index = 0;  // of a word, an automaton's state or a part; a count; selected items
    int count = 0;           // bytes of the word, or characters of a bounded text
    char32_t bits = 0;       // of the partial character
    std::uint8_t partial = whole;
    std::uint8_t missing = 0;  // its bytes or digits

    bool operator==(const Place&) const = default;
  };
  struct PlaceHash {
    std::size_t operator()(const Place& place) const;
  };
  using Places = std::pair<std::vector<int>, bool>;  // those that read, and whether it may end

  State find_move(State state, unsigned char byte);
  State move(State state, unsigned char byte, bool through_marks);
  std::optional<Place> move_in_words(Place place, unsigned char byte) const;
  std::optional<Place> move_in_text(Place place, unsigned char byte) const;
  std::optional<Place> narrow(Place place, char32_t low, char32_t high) const;

  State settle();
  bool expand(const Place& place);
  void expand_selection(const Place& place);
  int number(const Place& place);
  State number(Places places);

  Grammar grammar_;
  std::unordered_map<Place, int, PlaceHash> place_numbers_;
  std::vector<Place> places_;
  std::vector<bool> within_marks_;  // for each place
  std::map<Places, State> state_numbers_;
  std::vector<const Places*> states_;
  std::vector<State> moves_;  // 256 for each state
  State start_ = kDead;

  std::vector<int> open_;           // places still to be expanded
  std::vector<std::int64_t> seen_;  // the round in which each place last was
  std::int64_t round_ = 0;
  std::size_t steps_ = 0;
};

}  // namespace nybble::text::schema
