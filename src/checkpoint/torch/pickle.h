#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <string_view>
#include <vector>

#include "checkpoint/cursor.h"

namespace nybble::torch {

// A state dict takes about 30 for each tensor. No instruction makes more than one value, so this
// bounds memory too.
inline constexpr std::size_t kMaxPickleInstructions = 1 << 22;

// A Python pickle of protocol 2 to 5, read as data. Nothing is imported or called: a call is
// recorded with its arguments, for the caller to make sense of. Values may form cycles.
class Pickle {
 public:
  enum class Kind : std::uint8_t {
    integer,     // also True and False
    text,        // also bytes
    sequence,    // a tuple, a list or a set
    dictionary,  // also an OrderedDict; keys and values alternate in `items`
    global,      // `text` is its dotted name
    call,        // of the global `text`, with `items` as arguments
    persistent,  // a reference to data outside the pickle, described by `items`
    other,       // None, a float, or an integer of over 64 bits
  };

  struct Value {
    Kind kind = Kind::other;
    std::int64_t integer = 0;
    std::string_view text;  // views the cursor's bytes, or `allowed`
    std::vector<const Value*> items;
  };

  // Reads to the pickle's end. A global that is not `allowed` throws.
  Pickle(Cursor& cursor, std::span<const std::string_view> allowed);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const Value& root() const { return *root_; }

  // Also those that root() does not lead to.
  const std::deque<Value>& values() const { return values_; }

 private:
  std::deque<Value> values_;
  const Value* root_ = nullptr;
};

}  // namespace nybble::torch
