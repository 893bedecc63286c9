#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "jinja/value.h"

namespace nybble::text::jinja {

// One call of a filter, test, method or function, its arguments matched to its parameters.
class Call {
 public:
  // `parameters` are names with spaces between, each optional one ending in '?'; "*" takes any.
  Call(std::string_view name, std::string_view parameters, const Value& subject,
       const Arguments& arguments);

  std::string_view name() const { return name_; }
  const Value& self() const { return self_; }
  const Arguments& arguments() const { return arguments_; }

  bool has(std::size_t index) const { return bound_.at(index) != nullptr; }
  // None if absent.
  const Value& operator[](std::size_t index) const;
  Value get(std::size_t index, const Value& absent) const;
  // `absent` also stands for none.
  std::int64_t integer(std::size_t index, std::int64_t absent) const;

 private:
  std::string_view name_;
  const Value& self_;
  const Arguments& arguments_;
  std::array<const Value*, 4> bound_{};
};

struct Builtin {
  std::string_view names;  // with spaces between
  std::string_view parameters;
  Value (*run)(const Call&);
};

// Null if `table` lacks the name.
const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name);

std::span<const Builtin> scalar_filters();
std::span<const Builtin> list_filters();

Value apply_filter(std::string_view name, const Value& subject, const Arguments& arguments);
bool apply_test(std::string_view name, const Value& subject, const Arguments& arguments);
bool is_filter(std::string_view name);

// A function bound to `object`, or undefined.
Value find_method(const Value& object, const Value& name);
// Whether the sandbox hides this method because it would change a list or a dict.
bool is_mutator(const Value& object, std::string_view name);

// A global function other than `namespace`, or undefined.
Value find_function(const Value& name);
// Python's dict().
Entries make_entries(const Arguments& arguments);
// A dict's (key, value) tuples.
Items pairs_of(const Value& dict);

}  // namespace nybble::text::jinja
