#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "jinja/text.h"

namespace nybble::text::jinja {

class Value;
struct Arguments;
struct Loop;

using Items = std::vector<Value>;
using Entries = std::vector<std::pair<Value, Value>>;
using Function = std::function<Value(const Arguments&)>;

enum class Type : std::uint8_t {
  undefined,
  none,
  boolean,
  integer,
  wide_integer,  // from JSON, beyond 64 signed bits: prints exactly, compares as a float
  real,
  string,
  markup,  // a string from `safe` or `escape`, which escapes what is added to it
  // These hold items().
  list,
  tuple,
  range,
  keys,
  values,
  pairs,
  generator,  // true even when empty, has no length, and gives each item once
  // These hold entries().
  dict,
  name_space,
  function,
  loop,
};

// A Python value, cheap to copy. Only a namespace can be assigned to, and values do not own
// namespaces, so ownership has no cycles.
class Value {
 public:
  Value() = default;  // undefined

  // `name` is what was looked for, for the error if the result is used.
  static Value undefined(const Value& name);
  static Value none();
  static Value boolean(bool value);
  static Value integer(std::int64_t value);
  static Value count(std::uint64_t value);
  static Value wide_integer(std::string_view digits);
  static Value real(double value);
  static Value string(Text text, Type type = Type::string);
  static Value string(std::string_view text) { return string(Text(text)); }
  static Value list(Items items, Type type = Type::list);
  static Value dict(Entries entries);  // whose keys differ
  static Value name_space(Entries& entries);
  // `captured` is the deepest value that `function` holds.
  static Value function(Function function, const Value& captured = none());
  static Value loop(std::shared_ptr<Loop> loop);

  Type type() const { return type_; }
  std::string_view type_name() const;
  bool is(Type type) const { return type_ == type; }
  bool is_integer() const { return is(Type::boolean) || is(Type::integer); }
  bool is_number() const { return type_ >= Type::boolean && type_ <= Type::real; }
  bool is_string() const { return is(Type::string) || is(Type::markup); }
  bool has_items() const { return type_ >= Type::list && type_ <= Type::generator; }
  bool is_indexable() const { return type_ >= Type::string && type_ <= Type::range; }
  bool is_same_object(const Value& other) const { return object_ == other.object_; }
  bool truthy() const;

  // Each raises Python's error for a value of another type.
  std::int64_t as_integer() const;
  double as_real() const;
  const Text& text() const;
  std::string_view view() const { return text().view(); }
  const Items& items() const;
  const Entries& entries() const;
  Value call(const Arguments& arguments) const;

  std::uint64_t bits() const { return bits_; }
  std::string_view wide_digits() const;
  Entries& namespace_entries() const;
  const Loop& as_loop() const;

  // A list of what `for` would see: at most `most` items, if that uses up a generator's.
  Value iterate(std::size_t most = kNotFound) const;
  std::size_t length() const;

  void require_defined() const;
  [[noreturn]] void reject_as(std::string_view wanted) const;

 private:
  Value(Type type, std::uint64_t bits, std::shared_ptr<void> object = {}, int depth = 0);

  Type type_ = Type::undefined;
  int depth_ = 0;  // bounds the recursion that frees, prints or compares it
  std::uint64_t bits_ = 0;
  std::shared_ptr<void> object_;
};

struct Loop {
  Value items;
  std::size_t index = 0;
};

struct Arguments {
  Items positional;
  Entries named;
  Reservation memory;
};

// Null if absent. Linear, like the ordered JSON that dicts come from.
const Value* find_entry(const Entries& entries, const Value& key);
const Value* find_entry(const Entries& entries, std::string_view key);
void set_entry(Entries& entries, const Value& key, Value value);

bool equal(const Value& left, const Value& right);
bool less(const Value& left, const Value& right);

// The indices of `keys` in stable sorted order.
std::vector<std::size_t> sorted_order(const Items& keys, bool descending);

}  // namespace nybble::text::jinja
