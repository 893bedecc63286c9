#include "jinja/value.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <limits>
#include <set>

namespace nybble::text::jinja {
namespace {

template <typename Content>
struct Box {
  Content content;
  Reservation memory;
  std::size_t taken = 0;  // of a generator's items
};

template <typename Content>
std::shared_ptr<void> box(Content content, std::size_t bytes) {
  Reservation memory;
  memory.grow(sizeof(Box<Content>) + bytes);
  Budget::spend_on_bytes(sizeof(Box<Content>) + bytes);
  return std::make_shared<Box<Content>>(Box<Content>{std::move(content), std::move(memory)});
}

template <typename Content>
Box<Content>& unbox(const std::shared_ptr<void>& object) {
  return *static_cast<Box<Content>*>(object.get());
}

bool same_bytes(std::string_view left, std::string_view right) {
  Budget::spend_on_bytes(left.size() == right.size() ? left.size() : 0);
  return left == right;
}

}  // namespace

Value::Value(Type type, std::uint64_t bits, std::shared_ptr<void> object, int depth)
    : type_(type), depth_(depth), bits_(bits), object_(std::move(object)) {
  if (depth > kMaxValueDepth) {
    reject("a value nests deeper than the limit of {} levels", kMaxValueDepth);
  }
}

Value Value::undefined(const Value& name) {
  return {Type::undefined, 0, name.is_string() ? name.object_ : nullptr};
}

Value Value::none() { return {Type::none, 0}; }

Value Value::boolean(bool value) { return {Type::boolean, value ? 1U : 0U}; }

Value Value::integer(std::int64_t value) {
  return {Type::integer, static_cast<std::uint64_t>(value)};
}

Value Value::count(std::uint64_t value) {
  const bool fits = std::cmp_less_equal(value, std::numeric_limits<std::int64_t>::max());
  return fits ? Value(Type::integer, value) : wide_integer(std::to_string(value));
}

Value Value::wide_integer(std::string_view digits) {
  double nearest = std::numeric_limits<double>::max();  // it stays so if there are too many
  if (digits.starts_with('-')) nearest = -nearest;
  std::from_chars(digits.data(), digits.data() + digits.size(), nearest);
  return {Type::wide_integer, std::bit_cast<std::uint64_t>(nearest), box(Text(digits), 0)};
}

std::string_view Value::wide_digits() const { return unbox<Text>(object_).content.view(); }

Value Value::real(double value) { return {Type::real, std::bit_cast<std::uint64_t>(value)}; }

Value Value::string(Text text, Type type) { return {type, 0, box(std::move(text), 0)}; }

Value Value::list(Items items, Type type) {
  int depth = 0;
  for (const Value& item : items) depth = std::max(depth, item.depth_);
  const std::size_t bytes = items.capacity() * sizeof(Value);
  return {type, 0, box(std::move(items), bytes), depth + 1};
}

Value Value::dict(Entries entries) {
  int depth = 0;
  for (const auto& [key, value] : entries) depth = std::max({depth, key.depth_, value.depth_});
  const std::size_t bytes = entries.capacity() * 2 * sizeof(Value);
  return {Type::dict, 0, box(std::move(entries), bytes), depth + 1};
}

Value Value::name_space(Entries& entries) {
  return {Type::name_space, 0, std::shared_ptr<void>(std::shared_ptr<void>(), &entries)};
}

Value Value::function(Function function, const Value& captured) {
  return {Type::function, 0, box(std::move(function), 2 * sizeof(Value)), captured.depth_ + 1};
}

Value Value::loop(std::shared_ptr<Loop> loop) {
  const int depth = loop->items.depth_ + 1;
  return {Type::loop, 0, std::move(loop), depth};
}

std::string_view Value::type_name() const {
  constexpr std::array<std::string_view, 19> kNames = {
      "undefined", "none", "bool",      "int",      "int",       "float",       "str",
      "str",       "list", "tuple",     "range",    "dict_keys", "dict_values", "dict_items",
      "generator", "dict", "namespace", "function", "loop"};
  return kNames.at(static_cast<std::size_t>(type_));
}

bool Value::truthy() const {
  if (is(Type::real)) return as_real() != 0;
  if (type_ < Type::real) return bits_ != 0;
  return is(Type::generator) || type_ > Type::dict || length() != 0;
}

void Value::require_defined() const {
  if (!is(Type::undefined)) return;
  if (!object_) reject("a value is undefined");
  reject("'{}' is undefined", unbox<Text>(object_).content.view());
}

void Value::reject_as(std::string_view wanted) const {
  require_defined();
  reject("expected {}, but got {}", wanted, type_name());
}

std::int64_t Value::as_integer() const {
  if (!is_integer()) reject_as("an integer");
  return static_cast<std::int64_t>(bits_);
}

double Value::as_real() const {
  if (is(Type::real) || is(Type::wide_integer)) return std::bit_cast<double>(bits_);
  if (!is_integer()) reject_as("a number");
  return static_cast<double>(as_integer());
}

const Text& Value::text() const {
  if (!is_string()) reject_as("a string");
  return unbox<Text>(object_).content;
}

const Items& Value::items() const {
  if (!has_items()) reject_as("a list");
  return unbox<Items>(object_).content;
}

const Entries& Value::entries() const {
  if (!is(Type::dict)) reject_as("a dict");
  return unbox<Entries>(object_).content;
}

Entries& Value::namespace_entries() const {
  if (!is(Type::name_space)) reject_as("a namespace");
  return *static_cast<Entries*>(object_.get());
}

const Loop& Value::as_loop() const { return *static_cast<const Loop*>(object_.get()); }

Value Value::call(const Arguments& arguments) const {
  if (!is(Type::function)) reject_as("something to call");
  return unbox<Function>(object_).content(arguments);
}

Value Value::iterate(std::size_t most) const {
  Items result;
  if (is(Type::generator)) {
    Box<Items>& source = unbox<Items>(object_);
    while (source.taken < source.content.size() && result.size() < most) {
      result.push_back(source.content[source.taken++]);
    }
  } else if (has_items()) {
    return {Type::list, 0, object_, depth_};
  } else if (is(Type::dict)) {
    for (const auto& entry : entries()) result.push_back(entry.first);
  } else if (is_string()) {
    for (std::size_t at = 0; at < view().size() && result.size() < most;) {
      const std::size_t begin = at;
      next_character(view(), at);
      result.push_back(string(text().slice(begin, at)));
    }
  } else if (!is(Type::undefined)) {
    reject_as("something to loop over");
  }
  return list(std::move(result));
}

std::size_t Value::length() const {
  if (is(Type::undefined)) return 0;
  if (is_string()) return text().characters();
  if (is(Type::dict)) return entries().size();
  if (is(Type::loop)) return as_loop().items.items().size();
  if (!has_items() || is(Type::generator)) reject_as("something with a length");
  return items().size();
}

const Value* find_entry(const Entries& entries, const Value& key) {
  for (const auto& entry : entries) {
    if (equal(entry.first, key)) return &entry.second;
  }
  return nullptr;
}

const Value* find_entry(const Entries& entries, std::string_view key) {
  for (const auto& entry : entries) {
    if (entry.first.is_string() && same_bytes(entry.first.view(), key)) return &entry.second;
  }
  return nullptr;
}

void set_entry(Entries& entries, const Value& key, Value value) {
  for (auto& entry : entries) {
    if (!equal(entry.first, key)) continue;
    entry.second = std::move(value);
    return;
  }
  entries.emplace_back(key, std::move(value));
}

bool equal(const Value& left, const Value& right) {
  if (left.is_string() && right.is_string()) return same_bytes(left.view(), right.view());
  Budget::spend();
  if (left.is_integer() && right.is_integer()) return left.bits() == right.bits();
  if (left.is_number() && right.is_number()) return left.as_real() == right.as_real();
  if (left.type() != right.type()) return false;
  if (left.type() <= Type::none || left.is_same_object(right)) return true;
  if (left.is(Type::dict)) {
    return left.length() == right.length() &&
           std::ranges::all_of(left.entries(), [&](const auto& entry) {
             const Value* other = find_entry(right.entries(), entry.first);
             return other != nullptr && equal(entry.second, *other);
           });
  }
  if (left.is(Type::keys) || left.is(Type::pairs)) {
    return std::ranges::is_permutation(left.items(), right.items(), equal);
  }
  return left.is_indexable() && std::ranges::equal(left.items(), right.items(), equal);
}

bool less(const Value& left, const Value& right) {
  Budget::spend();
  if (left.is_integer() && right.is_integer()) return left.as_integer() < right.as_integer();
  if (left.is_number() && right.is_number()) return left.as_real() < right.as_real();
  if (left.is_string() && right.is_string()) {
    Budget::spend_on_bytes(std::min(left.view().size(), right.view().size()));
    return left.view() < right.view();
  }
  if (left.type() == right.type() && (left.is(Type::list) || left.is(Type::tuple))) {
    const auto [first, second] = std::ranges::mismatch(left.items(), right.items(), equal);
    if (second == right.items().end()) return false;
    return first == left.items().end() || less(*first, *second);
  }
  left.require_defined();
  right.require_defined();
  reject("cannot order {} and {}", left.type_name(), right.type_name());
}

std::vector<std::size_t> sorted_order(const Items& keys, bool descending) {
  // A tree stays within bounds even where NaN makes the order inconsistent; std::sort may not.
  const auto before = [&](std::size_t left, std::size_t right) {
    return descending ? less(keys[right], keys[left]) : less(keys[left], keys[right]);
  };
  std::multiset<std::size_t, decltype(before)> order(before);
  for (std::size_t index = 0; index < keys.size(); ++index) order.insert(index);
  return {order.begin(), order.end()};
}

}  // namespace nybble::text::jinja
