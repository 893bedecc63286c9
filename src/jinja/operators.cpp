#include "jinja/operators.h"

#include <algorithm>

#include "jinja/builtins.h"
#include "jinja/formatting.h"
#include "jinja/numbers.h"
#include "jinja/printing.h"

namespace nybble::text::jinja {
namespace {

bool is_list_or_tuple(const Value& value) { return value.is(Type::list) || value.is(Type::tuple); }

Value concatenate(const Value& left, const Value& right, Type type) {
  Text text;
  append_str(text, left);
  append_str(text, right);
  return Value::string(std::move(text), type);
}

Value repeat(const Value& sequence, std::int64_t times) {
  const std::size_t count = times > 0 && sequence.truthy() ? static_cast<std::size_t>(times) : 0;
  if (sequence.is_string()) {
    Text text;
    text.repeat(sequence.text(), count);
    return Value::string(std::move(text), sequence.type());
  }
  Items items;
  Reservation memory;
  for (std::size_t i = 0; i < count; ++i) {
    memory.grow(2 * sequence.length() * sizeof(Value));  // the vector doubles as it grows
    items.insert(items.end(), sequence.items().begin(), sequence.items().end());
  }
  return Value::list(std::move(items), sequence.type());
}

bool contains(const Value& container, const Value& item) {
  if (container.is_string()) return find(container.view(), item.view()) != kNotFound;
  if (container.is(Type::dict)) return find_entry(container.entries(), item) != nullptr;
  const Value list = container.iterate();
  return std::ranges::any_of(list.items(), [&](const Value& each) { return equal(each, item); });
}

Value loop_attribute(const Value& object, const Value& name) {
  const std::string_view word = name.view();
  const Items& items = object.as_loop().items.items();
  const std::size_t index = object.as_loop().index;
  if (word == "index0") return Value::count(index);
  if (word == "index") return Value::count(index + 1);
  if (word == "first") return Value::boolean(index == 0);
  if (word == "last") return Value::boolean(index + 1 == items.size());
  if (word == "length") return Value::count(items.size());
  if (word == "revindex") return Value::count(items.size() - index);
  if (word == "revindex0") return Value::count(items.size() - index - 1);
  if (word == "previtem" && index > 0) return items[index - 1];
  if (word == "nextitem" && index + 1 < items.size()) return items[index + 1];
  if (word == "depth") return Value::integer(1);
  if (word == "depth0") return Value::integer(0);
  if (word == "changed") refuse("'loop.changed'");
  if (word != "cycle") return Value::undefined(name);
  return Value::function([index](const Arguments& arguments) {
    if (arguments.positional.empty()) reject("loop.cycle() needs something to cycle through");
    return arguments.positional[index % arguments.positional.size()];
  });
}

// What Python's getattr() finds.
Value own_attribute(const Value& object, const Value& name) {
  if (object.is(Type::loop)) return loop_attribute(object, name);
  if (!object.is(Type::name_space)) return find_method(object, name);
  const Value* found = find_entry(object.namespace_entries(), name);
  return found != nullptr ? *found : Value::undefined(name);
}

}  // namespace

Value apply_arithmetic(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "~") return concatenate(left, right, Type::string);
  if (left.is_number() && right.is_number()) return compute(symbol, left, right);
  if (symbol == "%" && left.is_string()) return format_percent(left.text(), right);
  if (symbol == "+" && left.is_string() && right.is_string()) {
    if (left.type() == right.type()) return concatenate(left, right, left.type());
    return concatenate(escape_html(left), escape_html(right), Type::markup);
  }
  if (symbol == "+" && is_list_or_tuple(left) && left.type() == right.type()) {
    Items items;
    items.reserve(left.length() + right.length());
    items.insert(items.end(), left.items().begin(), left.items().end());
    items.insert(items.end(), right.items().begin(), right.items().end());
    return Value::list(std::move(items), left.type());
  }
  if (symbol == "*" && (left.is_integer() || right.is_integer())) {
    const Value& sequence = left.is_integer() ? right : left;
    if (sequence.is_string() || is_list_or_tuple(sequence)) {
      return repeat(sequence, (left.is_integer() ? left : right).as_integer());
    }
  }
  left.require_defined();
  right.require_defined();
  reject("cannot apply '{}' to {} and {}", symbol, left.type_name(), right.type_name());
}

bool apply_comparison(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "==") return equal(left, right);
  if (symbol == "!=") return !equal(left, right);
  if (symbol.ends_with("in")) return contains(right, left) == (symbol == "in");
  const Value& smaller = symbol[0] == '<' ? left : right;
  const Value& larger = symbol[0] == '<' ? right : left;
  return less(smaller, larger) || (symbol.ends_with('=') && equal(left, right));
}

Value get_attribute(const Value& object, const Value& name) {
  object.require_defined();
  Value attribute = own_attribute(object, name);
  if (!attribute.is(Type::undefined) || !object.is(Type::dict) || is_mutator(object, name.view())) {
    return attribute;
  }
  const Value* found = find_entry(object.entries(), name);
  return found != nullptr ? *found : attribute;
}

Value get_item(const Value& object, const Value& key) {
  object.require_defined();
  if (object.is(Type::dict)) {
    if (const Value* found = find_entry(object.entries(), key)) return *found;
  } else if (object.is_indexable() && key.is_integer()) {
    const auto length = static_cast<std::int64_t>(object.length());
    const std::int64_t position = key.as_integer() + (key.as_integer() < 0 ? length : 0);
    if (position < 0 || position >= length) return {};
    const auto index = static_cast<std::size_t>(position);
    if (!object.is_string()) return object.items()[index];
    const Text& text = object.text();
    return Value::string(text.slice(text.offset_of(index), text.offset_of(index + 1)));
  }
  return key.is_string() ? own_attribute(object, key) : Value();
}

Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!object.is_indexable()) object.reject_as("something to slice");
  const auto length = static_cast<std::int64_t>(object.length());
  const std::int64_t stride =
      step.is(Type::none) ? 1 : std::clamp(step.as_integer(), -length - 1, length + 1);
  if (stride == 0) reject("a slice's step cannot be zero");
  const std::int64_t lowest = stride > 0 ? 0 : -1;
  const std::int64_t highest = lowest + length;
  const auto resolve = [&](const Value& bound, std::int64_t absent) {
    if (bound.is(Type::none)) return absent;
    const std::int64_t position = bound.as_integer();
    return std::clamp(position < 0 ? position + length : position, lowest, highest);
  };
  const std::int64_t first = resolve(start, stride > 0 ? lowest : highest);
  const std::int64_t last = resolve(stop, stride > 0 ? highest : lowest);
  if (object.is_string() && stride == 1) {
    const Text& text = object.text();
    return Value::string(
        text.slice(text.offset_of(static_cast<std::size_t>(first)),
                   text.offset_of(static_cast<std::size_t>(std::max(first, last)))),
        object.type());
  }
  const Value all = object.iterate();
  Items items;
  for (std::int64_t at = first; stride > 0 ? at < last : at > last; at += stride) {
    items.push_back(all.items()[static_cast<std::size_t>(at)]);
  }
  if (!object.is_string()) return Value::list(std::move(items), object.type());
  Text text;
  for (const Value& character : items) text.append(character.text());
  return Value::string(std::move(text), object.type());
}

}  // namespace nybble::text::jinja
