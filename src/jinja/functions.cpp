// The global functions.
#include <memory>

#include "jinja/builtins.h"
#include "jinja/formatting.h"
#include "jinja/numbers.h"
#include "jinja/printing.h"

namespace nybble::text::jinja {
namespace {

Value range(const Call& call) {
  Value at = Value::integer(call.has(1) ? call[0].as_integer() : 0);
  const std::int64_t stop = call[call.has(1) ? 1 : 0].as_integer();
  const std::int64_t step = call.integer(2, 1);
  if (step == 0) reject("a range's step cannot be zero");
  Items items;
  while (step > 0 ? at.as_integer() < stop : at.as_integer() > stop) {
    if (std::ssize(items) == kMaxRange) reject("a range exceeds the limit of {} items", kMaxRange);
    items.push_back(at);
    at = compute("+", at, Value::integer(step));
  }
  return Value::list(std::move(items), Type::range);
}

Value joiner(const Call& call) {
  const Value separator = call.get(0, Value::string(", "));
  return Value::function(
      [separator, used = std::make_shared<bool>(false)](const Arguments&) {
        return std::exchange(*used, true) ? separator : Value::string("");
      },
      separator);
}

constexpr auto kFunctions = std::to_array<Builtin>({
    {"range", "start stop? step?", range},
    {"joiner", "sep?", joiner},
    {"dict", "*", [](const Call& call) { return Value::dict(make_entries(call.arguments())); }},
    {"strftime_now", "format", [](const Call& call) { return format_now(call[0].text()); }},
    {"raise_exception", "message",
     [](const Call& call) -> Value { reject("{}", to_string(call[0]).view()); }},
    {"cycler lipsum", "*",
     [](const Call& call) -> Value { refuse("the function '{}'", call.name()); }},
});

}  // namespace

Value find_function(const Value& name) {
  const Builtin* function = find_builtin(kFunctions, name.view());
  if (function == nullptr) return Value::undefined(name);
  return Value::function([function, name](const Arguments& arguments) {
    return function->run(Call(name.view(), function->parameters, name, arguments));
  });
}

Entries make_entries(const Arguments& arguments) {
  if (arguments.positional.size() > 1) reject("expected at most one argument without a name");
  Entries entries;
  for (const Value& source : arguments.positional) {
    if (source.is(Type::dict)) {
      entries = source.entries();
      continue;
    }
    const Value pairs = source.iterate();
    for (const Value& each : pairs.items()) {
      const Value pair = each.iterate();
      if (pair.length() != 2) reject("expected a key and a value, but got {} items", pair.length());
      set_entry(entries, pair.items()[0], pair.items()[1]);
    }
  }
  for (const auto& [name, value] : arguments.named) set_entry(entries, name, value);
  return entries;
}

}  // namespace nybble::text::jinja
