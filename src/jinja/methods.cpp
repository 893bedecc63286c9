// Python's methods of strings, lists and dicts.
#include <algorithm>

#include "jinja/builtins.h"
#include "jinja/formatting.h"
#include "jinja/operators.h"
#include "jinja/strings.h"

namespace nybble::text::jinja {
namespace {

template <Side side>
Value stripped(const Call& call) {
  return strip(call.self().text(), call[0], side);
}

template <Side from>
Value pieces(const Call& call) {
  return split(call.self().text(), call[0], call.integer(1, -1), from);
}

template <Case wanted>
Value self_in_case(const Call& call) {
  return change_case(call.self().text(), wanted);
}

template <Side side>
Value padded(const Call& call) {
  return Value::string(
      pad(call.self().text(), call[0].as_integer(), call.get(1, Value::string(" ")).text(), side));
}

template <bool (*is_wanted)(char32_t)>
Value all_are(const Call& call) {
  const std::string_view text = call.self().view();
  for (std::size_t at = 0; at < text.size();) {
    Budget::spend();
    if (!is_wanted(next_character(text, at))) return Value::boolean(false);
  }
  return Value::boolean(!text.empty());
}

bool is_alphanumeric(char32_t code) { return is_letter(code) || is_decimal(code); }

// The part that a search's optional `start` and `end` select.
Value window(const Call& call) {
  return call.has(1) ? get_slice(call.self(), call[1], call[2], Value::none()) : call.self();
}

std::size_t window_start(const Call& call) {
  if (call[1].is(Type::none)) return 0;
  return get_slice(call.self(), Value::none(), call[1], Value::none()).length();
}

Value has_affix(const Call& call) {
  const Value part = window(call);
  const Value affixes = call[0].is(Type::tuple) ? call[0] : Value::list({call[0]});
  return Value::boolean(std::ranges::any_of(affixes.items(), [&](const Value& affix) {
    Budget::spend_on_bytes(affix.view().size());
    return call.name() == "startswith" ? part.view().starts_with(affix.view())
                                       : part.view().ends_with(affix.view());
  }));
}

Value without_affix(const Call& call) {
  const Text& text = call.self().text();
  const std::string_view affix = call[0].view();
  Budget::spend_on_bytes(affix.size());
  if (call.name() == "removeprefix" && text.view().starts_with(affix)) {
    return Value::string(text.slice(affix.size(), text.size()));
  }
  if (call.name() == "removesuffix" && text.view().ends_with(affix)) {
    return Value::string(text.slice(0, text.size() - affix.size()));
  }
  return call.self();
}

Value position_in_string(const Call& call) {
  const Value part = window(call);
  const std::size_t at = call.name().starts_with('r') ? find_last(part.view(), call[0].view())
                                                      : find(part.view(), call[0].view());
  if (at == kNotFound) {
    if (call.name().ends_with("index")) reject("the string lacks what {}() seeks", call.name());
    return Value::integer(-1);
  }
  Budget::spend_on_bytes(at);
  return Value::count(window_start(call) + count_characters(part.view().substr(0, at)));
}

Value count_in_string(const Call& call) {
  const Value part = window(call);
  const std::string_view sought = call[0].view();
  if (sought.empty()) return Value::count(part.length() + 1);
  std::size_t count = 0;
  for (std::size_t at = find(part.view(), sought); at != kNotFound; ++count) {
    at = find(part.view(), sought, at + sought.size());
  }
  return Value::count(count);
}

Value partition(const Call& call) {
  const Side from = call.name() == "partition" ? Side::left : Side::right;
  const Text& text = call.self().text();
  const std::size_t gap = call[0].view().size();
  Items parts = split(text, call[0], 1, from).items();
  if (parts.size() == 1) {
    parts.insert(from == Side::left ? parts.end() : parts.begin(), 2, Value::string(""));
  } else {
    const std::size_t at = parts[0].view().size();
    parts.insert(parts.begin() + 1, Value::string(text.slice(at, at + gap)));
  }
  return Value::list(std::move(parts), Type::tuple);
}

Value joined_by_self(const Call& call) {
  const Value list = call[0].iterate();
  Text out;
  for (const Value& item : list.items()) {
    if (&item != list.items().data()) out.append(call.self().text());
    out.append(item.text());
  }
  return Value::string(std::move(out));
}

Value zero_filled(const Call& call) {
  const Text& text = call.self().text();
  const int sign = text.view().starts_with('-') || text.view().starts_with('+') ? 1 : 0;
  const std::int64_t width = std::max<std::int64_t>(call[0].as_integer(), 0) - sign;
  Text out = text.slice(0, sign);
  out.append(pad(text.slice(sign, text.size()), width, Text("0"), Side::left));
  return Value::string(std::move(out));
}

Value unsupported(const Call& call) { refuse("the method '{}'", call.name()); }

constexpr auto kStringMethods = std::to_array<Builtin>({
    {"strip", "chars?", stripped<Side::both>},
    {"lstrip", "chars?", stripped<Side::left>},
    {"rstrip", "chars?", stripped<Side::right>},
    {"split", "sep? maxsplit?", pieces<Side::left>},
    {"rsplit", "sep? maxsplit?", pieces<Side::right>},
    {"startswith endswith", "affix start? end?", has_affix},
    {"removeprefix removesuffix", "affix", without_affix},
    {"find rfind index rindex", "sub start? end?", position_in_string},
    {"count", "sub start? end?", count_in_string},
    {"partition rpartition", "sep", partition},
    {"join", "iterable", joined_by_self},
    {"replace", "old new count?",
     [](const Call& call) {
       return replace(call.self().text(), call[0].view(), call[1].text(), call.integer(2, -1));
     }},
    {"splitlines", "keepends?",
     [](const Call& call) {
       return Value::list(split_lines(call.self().text(), call[0].truthy()));
     }},
    {"format", "*",
     [](const Call& call) { return format_braces(call.self().text(), call.arguments()); }},
    {"lower", "", self_in_case<Case::lower>},
    {"upper", "", self_in_case<Case::upper>},
    {"capitalize", "", self_in_case<Case::capitalized>},
    {"title", "", self_in_case<Case::title>},
    {"ljust", "width fillchar?", padded<Side::right>},
    {"rjust", "width fillchar?", padded<Side::left>},
    {"center", "width fillchar?", padded<Side::both>},
    {"zfill", "width", zero_filled},
    {"isspace", "", all_are<is_space>},
    {"isalpha", "", all_are<is_letter>},
    {"isalnum", "", all_are<is_alphanumeric>},
    {"isdecimal isdigit", "", all_are<is_decimal>},
    {"islower isupper", "",
     [](const Call& call) {
       const Case wanted = call.name() == "islower" ? Case::lower : Case::upper;
       return Value::boolean(has_case(call.self().view(), wanted));
     }},
    {"casefold encode expandtabs format_map isascii isidentifier isnumeric isprintable istitle "
     "maketrans swapcase translate",
     "*", unsupported},
});

Value position_in_list(const Call& call) {
  const Value part = window(call);
  for (std::size_t index = 0; index < part.length(); ++index) {
    if (equal(part.items()[index], call[0])) return Value::count(window_start(call) + index);
  }
  reject("the list lacks what index() seeks");
}

constexpr auto kListMethods = std::to_array<Builtin>({
    {"index", "value start? end?", position_in_list},
    {"count", "value",
     [](const Call& call) {
       return Value::integer(std::ranges::count_if(
           call.self().items(), [&](const Value& item) { return equal(item, call[0]); }));
     }},
    {"copy", "", [](const Call& call) { return call.self(); }},
});

constexpr auto kDictMethods = std::to_array<Builtin>({
    {"get", "key default?",
     [](const Call& call) {
       const Value* found = find_entry(call.self().entries(), call[0]);
       return found != nullptr ? *found : call[1];
     }},
    {"items", "", [](const Call& call) { return Value::list(pairs_of(call.self()), Type::pairs); }},
    {"keys", "",
     [](const Call& call) { return Value::list(call.self().iterate().items(), Type::keys); }},
    {"values", "",
     [](const Call& call) {
       Items values;
       for (const auto& entry : call.self().entries()) values.push_back(entry.second);
       return Value::list(std::move(values), Type::values);
     }},
    {"copy", "", [](const Call& call) { return call.self(); }},
    {"fromkeys", "*", unsupported},
});

}  // namespace

bool is_mutator(const Value& object, std::string_view name) {
  if (object.is(Type::dict)) return is_one_of(name, "clear pop popitem setdefault update");
  return object.is(Type::list) &&
         is_one_of(name, "append clear extend insert pop remove reverse sort");
}

Value find_method(const Value& object, const Value& name) {
  std::span<const Builtin> methods;
  if (object.is_indexable()) methods = kListMethods;
  if (object.is_string()) methods = kStringMethods;
  if (object.is(Type::dict)) methods = kDictMethods;
  const Builtin* method = find_builtin(methods, name.view());
  if (method == nullptr) return Value::undefined(name);
  return Value::function(
      [method, object, name](const Arguments& arguments) {
        return method->run(Call(name.view(), method->parameters, object, arguments));
      },
      object);
}

}  // namespace nybble::text::jinja
