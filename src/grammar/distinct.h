#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "grammar/keywords.h"
#include "grammar/matcher.h"

namespace nybble::text::schema {

// Enforces unique keys and uniqueItems, which a grammar alone cannot. It pairs a matcher's state
// with the values written so far inside the brackets that the grammar marks as distinct. Values are
// compared as JSON, however they are spelled. Copies are cheap.
class DistinctState {
 public:
  explicit DistinctState(Matcher::State start) : state(start) {}

  // `state` becomes dead if the byte does not fit the grammar, or completes a duplicate.
  void read(Matcher& matcher, unsigned char byte);

  // Whether the state is alive, and the unfinished item or key can still avoid being a duplicate.
  bool can_go_on(Matcher& matcher) const;

  // If false, no bytes before the next comma can lead to a repeat.
  bool needs_watching() const;

  Matcher::State state;

 private:
  struct Container {
    std::shared_ptr<const Json> done;  // an array or an object of the children that have ended
    bool distinct = false;
    std::optional<std::string> key;
    std::shared_ptr<const Json> last;  // a child that is whole, and that no comma has ended yet
  };

  void read_in_string(unsigned char byte);
  void end_child();
  bool may_repeat() const;
  bool may_become(std::size_t depth, const Json& target) const;
  bool child_may_become(std::size_t depth, const Json& target) const;

  std::vector<Container> open_;  // the outermost first
  bool in_string_ = false;
  std::string text_;    // of the open string, decoded; or of the open number or literal
  std::string escape_;  // the part of an escape that has been read
};

}  // namespace nybble::text::schema
