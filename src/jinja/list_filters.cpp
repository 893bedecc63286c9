// The filters that go through their subject's items.
#include <algorithm>

#include "jinja/builtins.h"
#include "jinja/numbers.h"
#include "jinja/operators.h"
#include "jinja/printing.h"
#include "jinja/strings.h"

namespace nybble::text::jinja {
namespace {

Value generator(Items items) { return Value::list(std::move(items), Type::generator); }

// Follows a path such as "function.name" or "0"; none is the item itself.
Value follow(Value item, const Value& path, const Value& fallback = Value::none()) {
  Budget::spend();
  if (path.is(Type::none)) return item;
  const Value keys = path.is_string() ? split(path.text(), Value::string("."), -1, Side::left)
                                      : Value::list({path});
  for (const Value& key : keys.items()) {
    const bool is_index =
        key.is_string() && key.truthy() && key.view().find_first_not_of("0123456789") == kNotFound;
    item = get_item(item, is_index ? parse_integer(key.view(), 10) : key);
    if (item.is(Type::undefined) && !fallback.is(Type::none)) item = fallback;
  }
  return item;
}

Value sort_key(const Value& item, const Value& path, const Value& case_sensitive) {
  Value key = follow(item, path);
  if (!key.is_string() || case_sensitive.truthy()) return key;
  return change_case(key.text(), Case::lower);
}

// `paths` are the attributes to sort by, the first counting most.
Value sorted(const Items& items, const Items& paths, const Value& case_sensitive, bool descending) {
  Items keys;
  for (const Value& item : items) {
    Items key;
    for (const Value& path : paths) key.push_back(sort_key(item, path, case_sensitive));
    keys.push_back(Value::list(std::move(key)));
  }
  Items result;
  for (const std::size_t index : sorted_order(keys, descending)) result.push_back(items[index]);
  return Value::list(std::move(result));
}

Value sort_list(const Call& call) {
  const Value paths = call[2].is_string()
                          ? split(call[2].text(), Value::string(","), -1, Side::left)
                          : Value::list({call[2]});
  return sorted(call.self().iterate().items(), paths.items(), call[1], call[0].truthy());
}

Value sort_dict(const Call& call) {
  const Value by = call.get(1, Value::string("key"));
  if (!is_one_of(by.view(), "key value")) reject("'dictsort' sorts by key or by value");
  return sorted(pairs_of(call.self()), {Value::integer(by.view() == "key" ? 0 : 1)}, call[0],
                call[2].truthy());
}

// What remains of the arguments for the test or filter that the first `used` of them name.
Arguments remaining(const Call& call, std::size_t used) {
  const Items& positional = call.arguments().positional;
  const Entries& named = call.arguments().named;
  if (positional.size() < used) reject("'{}' lacks an argument", call.name());
  Budget::spend(positional.size() + named.size());
  Arguments rest{.named = named};
  rest.memory.grow((positional.size() + 2 * named.size()) * sizeof(Value));
  rest.positional.assign(positional.begin() + static_cast<std::ptrdiff_t>(used), positional.end());
  return rest;
}

Value selected(const Call& call) {
  if (!call.self().truthy()) return generator({});
  const Items& given = call.arguments().positional;
  const std::size_t test = call.name().ends_with("attr") ? 1 : 0;
  const bool has_test = given.size() > test;
  const Arguments rest = remaining(call, has_test ? test + 1 : test);
  const Value list = call.self().iterate();
  Items kept;
  for (const Value& item : list.items()) {
    const Value subject = follow(item, test == 1 ? given[0] : Value::none());
    const bool passes = has_test ? apply_test(given[test].view(), subject, rest) : subject.truthy();
    if (passes == call.name().starts_with("select")) kept.push_back(item);
  }
  return generator(std::move(kept));
}

Value mapped(const Call& call) {
  if (!call.self().truthy()) return generator({});
  // `map` may name itself as its filter, over and over.
  thread_local int depth = 0;
  const Nesting nesting(depth, kMaxSyntaxDepth);
  const Value list = call.self().iterate();
  Items results;
  if (call.arguments().positional.empty()) {
    const Call bound("map", "attribute default?", call.self(), call.arguments());
    for (const Value& item : list.items()) results.push_back(follow(item, bound[0], bound[1]));
  } else {
    const Arguments rest = remaining(call, 1);
    for (const Value& item : list.items()) {
      results.push_back(apply_filter(call.arguments().positional[0].view(), item, rest));
    }
  }
  return generator(std::move(results));
}

Value joined(const Call& call) {
  const Value separator = call.get(0, Value());
  const Value list = call.self().iterate();
  Text out;
  for (const Value& item : list.items()) {
    if (&item != list.items().data()) append_str(out, separator);
    append_str(out, follow(item, call[1]));
  }
  return Value::string(std::move(out));
}

Value unique(const Call& call) {
  const Value list = call.self().iterate();
  Entries seen;
  Items kept;
  for (const Value& item : list.items()) {
    set_entry(seen, sort_key(item, call[1], call[0]), Value());
    if (seen.size() > kept.size()) kept.push_back(item);
  }
  return generator(std::move(kept));
}

Value extreme(const Call& call) {
  const Value list = call.self().iterate();
  Value best;
  Value best_key;
  for (const Value& item : list.items()) {
    Value key = sort_key(item, call[1], call[0]);
    if (&item == list.items().data() ||
        apply_comparison(call.name() == "min" ? "<" : ">", key, best_key)) {
      best = item;
      best_key = std::move(key);
    }
  }
  return best;
}

Value sum(const Call& call) {
  const Value list = call.self().iterate();
  Value total = call.get(1, Value::integer(0));
  for (const Value& item : list.items())
    total = apply_arithmetic("+", total, follow(item, call[0]));
  return total;
}

Value reversed(const Call& call) {
  const Value none = Value::none();
  if (call.self().is_string()) return get_slice(call.self(), none, none, Value::integer(-1));
  Value list = get_slice(call.self().iterate(), none, none, Value::integer(-1));
  return call.self().is(Type::generator) ? list : generator(list.items());
}

Value last(const Call& call) {
  if (call.self().is(Type::generator)) reject("'last' needs a list, not a generator");
  return get_item(call.self().is_string() ? call.self() : call.self().iterate(),
                  Value::integer(-1));
}

Value batches(const Call& call) {
  const std::int64_t size = call[0].as_integer();
  if (size < 1) reject("'batch' needs a positive size");
  const Value list = call.self().iterate();
  Items result;
  for (std::size_t at = 0; at < list.length(); at += static_cast<std::size_t>(size)) {
    const std::size_t end = std::min(list.length(), at + static_cast<std::size_t>(size));
    Value batch = get_slice(list, Value::count(at), Value::count(end), Value::none());
    if (!call[1].is(Type::none)) {
      const Value missing = Value::count(static_cast<std::size_t>(size) - batch.length());
      batch = apply_arithmetic("+", batch, apply_arithmetic("*", Value::list({call[1]}), missing));
    }
    result.push_back(std::move(batch));
  }
  return generator(std::move(result));
}

constexpr auto kListFilters = std::to_array<Builtin>({
    {"list", "", [](const Call& call) { return call.self().iterate(); }},
    {"items", "",
     [](const Call& call) {
       return generator(call.self().is(Type::undefined) ? Items() : pairs_of(call.self()));
     }},
    {"select reject selectattr rejectattr", "*", selected},
    {"map", "*", mapped},
    {"join", "d? attribute?", joined},
    {"first", "",
     [](const Call& call) { return get_item(call.self().iterate(1), Value::integer(0)); }},
    {"last", "", last},
    {"reverse", "", reversed},
    {"sort", "reverse? case_sensitive? attribute?", sort_list},
    {"dictsort", "case_sensitive? by? reverse?", sort_dict},
    {"unique", "case_sensitive? attribute?", unique},
    {"min max", "case_sensitive? attribute?", extreme},
    {"sum", "attribute? start?", sum},
    {"batch", "linecount fill_with?", batches},
});

}  // namespace

std::span<const Builtin> list_filters() { return kListFilters; }

}  // namespace nybble::text::jinja
