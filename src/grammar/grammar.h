#pragma once

#include <climits>
#include <cstdint>
#include <string>
#include <vector>

#include "grammar/automaton.h"

namespace nybble::text::schema {

using Rule = int;

inline constexpr int kUnbounded = INT_MAX;
inline constexpr int kMostSelected = 63;

// A context-free grammar over bytes and marker tokens. Left recursion is not allowed, and a
// repeated rule must not match the empty text.
class Grammar {
 public:
  enum class Kind : std::uint8_t { words, token, text, sequence, choice, repeat, selection };

  struct Node {
    Kind kind = Kind::choice;
    std::vector<Rule> parts;
    std::vector<std::string> words;  // sorted and distinct
    std::int32_t token = 0;
    Automaton text;
    bool escaped = false;   // the text is written as within a JSON string
    bool any_text = false;  // only its length is bounded
    bool marked = false;    // see marked_word()
    int least = 0;          // of repeats; of a selection, how many of its first parts it needs
    int most = kUnbounded;  // of repeats, or of the text's characters
  };

  explicit Grammar(std::string subject) : budget_(std::move(subject)) {}

  Budget& budget() { return budget_; }
  bool has_marks() const { return has_marks_; }
  const Node& operator[](Rule rule) const { return nodes_[rule]; }

  Rule words(std::vector<std::string> words);  // any one of them
  Rule word(std::string word);
  // A bracket or a comma of a JSON container whose items or keys must all differ. DistinctState
  // enforces that. An opening bracket must start a sequence that ends with the closing one.
  Rule marked_word(std::string word);
  Rule token(std::int32_t token);
  Rule text(Automaton text, bool escaped = false, int most = kUnbounded);
  Rule sequence(std::vector<Rule> parts);
  Rule choice(std::vector<Rule> parts);  // of none, it matches nothing
  void add_to_choice(Rule choice, Rule part);
  Rule optional(Rule part);
  Rule repeat(Rule part, int least, int most);
  // Items with a separator between them. `least` is at least 1.
  Rule list(Rule item, Rule separator, int least, int most);
  // Matches one or more of `items`, in any order and none twice. The first `needed` are required.
  // There may be up to kMostSelected items, and the separator must match something.
  Rule selection(std::vector<Rule> items, Rule separator, int needed);

  // Removes the rules that match nothing, so that every partial match can be completed. Returns
  // whether each rule matches something.
  std::vector<bool> prune();

 private:
  Rule add(Node node);

  Budget budget_;
  std::vector<Node> nodes_;
  bool has_marks_ = false;
};

}  // namespace nybble::text::schema
