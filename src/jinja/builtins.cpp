#include "jinja/builtins.h"

#include <algorithm>

namespace nybble::text::jinja {
namespace {

const Builtin* find_filter(std::string_view name) {
  const Builtin* filter = find_builtin(scalar_filters(), name);
  return filter != nullptr ? filter : find_builtin(list_filters(), name);
}

}  // namespace

Call::Call(std::string_view name, std::string_view parameters, const Value& subject,
           const Arguments& arguments)
    : name_(name), self_(subject), arguments_(arguments) {
  if (parameters == "*") return;
  std::size_t count = 0;
  std::size_t named = 0;
  for (; !parameters.empty(); ++count) {
    std::string_view parameter = parameters.substr(0, parameters.find(' '));
    parameters.remove_prefix(std::min(parameter.size() + 1, parameters.size()));
    const bool is_optional = parameter.ends_with('?');
    if (is_optional) parameter.remove_suffix(1);
    if (count < arguments.positional.size()) {
      bound_.at(count) = &arguments.positional[count];
    } else if (const Value* value = find_entry(arguments.named, parameter)) {
      bound_.at(count) = value;
      ++named;
    } else if (!is_optional) {
      reject("'{}' lacks its argument '{}'", name, parameter);
    }
  }
  if (arguments.positional.size() > count) reject("'{}' takes at most {} arguments", name, count);
  if (arguments.named.size() > named) reject("'{}' got an unknown or repeated argument", name);
}

const Value& Call::operator[](std::size_t index) const {
  static const Value none = Value::none();
  return has(index) ? *bound_.at(index) : none;
}

Value Call::get(std::size_t index, const Value& absent) const {
  return has(index) ? (*this)[index] : absent;
}

std::int64_t Call::integer(std::size_t index, std::int64_t absent) const {
  return (*this)[index].is(Type::none) ? absent : (*this)[index].as_integer();
}

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name) {
  Budget::spend(table.size() / 4);
  for (const Builtin& builtin : table) {
    if (is_one_of(name, builtin.names)) return &builtin;
  }
  return nullptr;
}

bool is_filter(std::string_view name) { return find_filter(name) != nullptr; }

Value apply_filter(std::string_view name, const Value& subject, const Arguments& arguments) {
  const Builtin* filter = find_filter(name);
  if (filter == nullptr) refuse("the filter '{}'", name);
  return filter->run(Call(name, filter->parameters, subject, arguments));
}

Items pairs_of(const Value& dict) {
  Items pairs;
  for (const auto& [key, value] : dict.entries()) {
    pairs.push_back(Value::list({key, value}, Type::tuple));
  }
  return pairs;
}

}  // namespace nybble::text::jinja
