#include "text/schema/json_rules.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "text/schema/validation.h"

namespace nybble::text::schema {
namespace {

constexpr std::size_t kWidestIndent = 32;

const Json& schema_of_type(Types type) {
  static const Json kObjects = {{"type", "object"}};
  static const Json kStrings = {{"type", "string"}};
  return type == kObject ? kObjects : kStrings;
}

bool may_have_no_members(const Shape& shape) {
  return shape.required.empty() && shape.properties.least == 0;
}

}  // namespace

Rule white_space(Grammar& grammar) {
  std::vector<std::string> spaces{"", " "};
  for (std::size_t width = 0; width <= kWidestIndent; ++width) {
    spaces.push_back('\n' + std::string(width, ' '));
    spaces.push_back('\n' + std::string(width / 4, '\t'));
  }
  return grammar.words(std::move(spaces));
}

JsonRules::JsonRules(Grammar& grammar, Document& document)
    : grammar_(grammar),
      document_(document),
      budget_(grammar.budget()),
      space_(white_space(grammar)),
      comma_(grammar.sequence({grammar.word(","), space_})),
      colon_(grammar.words({":", ": "})),
      quote_(grammar.word("\"")) {}

Rule JsonRules::any_value() { return finish(value({&document_.root()})); }

Rule JsonRules::object() { return finish(value({&document_.root(), &schema_of_type(kObject)})); }

Rule JsonRules::tagged_object(const TaggedSpelling& spelling) {
  std::vector<Rule> ways;
  for (const Shape& shape : shapes_of({&document_.root(), &schema_of_type(kObject)}, document_)) {
    if (shape.values) {
      document_.refuse(ErrorKind::unsupported, document_.root(),
                       "enum or const for all the arguments cannot be enforced in this format");
    }
    require_exclusive(shape, document_);
    const Rule filled = members(shape, &spelling);
    ways.push_back(may_have_no_members(shape) ? grammar_.optional(filled) : filled);
  }
  return finish(grammar_.choice(std::move(ways)));
}

Rule JsonRules::value(const Schemas& schemas, const TaggedSpelling* tags) {
  const auto [entry, fresh] = values_.try_emplace({schemas, tags});
  if (fresh) {
    entry->second = grammar_.choice({});
    unfinished_.push_back(entry->first);
  }
  return entry->second;
}

Rule JsonRules::finish(Rule rule) {
  while (!unfinished_.empty()) {
    const Job job = std::move(unfinished_.back());
    unfinished_.pop_back();
    for (const Shape& shape : shapes_of(job.first, document_)) {
      add_shape(values_.at(job), shape, job.second);
    }
  }
  return rule;
}

void JsonRules::add_shape(Rule choice, const Shape& shape, const TaggedSpelling* tags) {
  require_exclusive(shape, document_);
  const auto add = [&](Rule rule) { grammar_.add_to_choice(choice, rule); };
  if (shape.values) {
    std::vector<std::string> words;
    for (const Json* listed : admitted_values(shape, document_)) {
      const bool bare = tags != nullptr && listed->is_string();
      words.push_back(bare ? listed->get<std::string>() : listed->dump());
    }
    add(grammar_.words(std::move(words)));
    return;
  }
  const Types types = shape.written_types();
  if ((types & kNull) != 0) add(grammar_.word("null"));
  if ((types & kBoolean) != 0) add(grammar_.words({"true", "false"}));
  if ((types & kNumber) != 0) add(number(shape.number, (types & kFraction) == 0));
  if ((types & kString) != 0) add(string(shape, tags));
  if ((types & kArray) != 0) add(enclosed("[", items(shape), shape.items.least == 0, "]"));
  if ((types & kObject) != 0) {
    add(enclosed("{", members(shape, nullptr), may_have_no_members(shape), "}"));
  }
}

Rule JsonRules::number(const NumberRule& rule, bool integers) {
  const auto [entry, fresh] = numbers_.try_emplace({rule, integers});
  if (fresh) entry->second = grammar_.text(rule.spellings(integers, budget_));
  return entry->second;
}

// But for maxLength, which the matcher counts.
Automaton JsonRules::texts(const Shape& shape) {
  Automaton result = any_text(shape.length.least, budget_);
  for (const std::string& pattern : shape.patterns) {
    result = intersect(result, document_.pattern(pattern), budget_);
  }
  for (const std::string& format : shape.formats) {
    Automaton both = intersect(result, document_.pattern(format), budget_);
    // A pattern beside a format may mean another spelling of it, as zod's for a local time does.
    if (!both.states.empty() || shape.patterns.empty()) result = std::move(both);
  }
  return result;
}

Rule JsonRules::text(Automaton texts, int most, const std::string* bare_until) {
  if (bare_until != nullptr) {
    return grammar_.text(intersect(texts, text_without(*bare_until, budget_), budget_), false,
                         most);
  }
  return grammar_.sequence({quote_, grammar_.text(std::move(texts), true, most), quote_});
}

Rule JsonRules::string(const Shape& shape, const TaggedSpelling* tags) {
  const auto [entry, fresh] = strings_.try_emplace(
      {shape.patterns, shape.formats, shape.length.least, shape.length.most, tags != nullptr});
  if (fresh) {
    entry->second =
        text(texts(shape), shape.length.most, tags != nullptr ? &tags->value_end : nullptr);
  }
  return entry->second;
}

Rule JsonRules::enclosed(const char* open, Rule filled, bool may_be_empty, const char* close) {
  const Rule inside = grammar_.sequence({filled, space_});
  return grammar_.sequence({grammar_.word(open), space_,
                            may_be_empty ? grammar_.optional(inside) : inside,
                            grammar_.word(close)});
}

// At least one.
Rule JsonRules::items(const Shape& shape) {
  const int least = std::max(shape.items.least, 1);
  const int most = shape.items.most;
  if (least > most) return grammar_.choice({});
  if (shape.unique != nullptr && most > 1) return distinct_items(shape);
  const int prefix = std::min(static_cast<int>(shape.prefix_items), most);
  // From the last item to the first: the rule for those from `index` on.
  Rule rest = grammar_.choice({});
  if (prefix < most) {
    rest = grammar_.list(value(shape.item(prefix)), comma_, std::max(least - prefix, 1),
                         most == kUnbounded ? most : most - prefix);
  }
  for (int index = prefix - 1; index >= 0; --index) {
    const Rule later = grammar_.sequence({comma_, rest});
    rest = grammar_.sequence(
        {value(shape.item(index)), index + 1 >= least ? grammar_.optional(later) : later});
  }
  return rest;
}

Rule JsonRules::distinct_items(const Shape& shape) {
  static const Json kSimpleValues = Json::array({nullptr, true, false});
  const auto refuse = [&] {
    document_.refuse(ErrorKind::unsupported, *shape.unique,
                     "uniqueItems can be enforced only for items from an enum of at most " +
                         std::to_string(kMostSelected) + " values");
  };
  if (shape.prefix_items > 0) refuse();
  std::vector<const Json*> distinct;
  for (Shape& item : shapes_of(shape.item(0), document_)) {
    if (!item.values && (item.types & ~(kNull | kBoolean)) != 0) refuse();
    if (!item.values) item.values = {&kSimpleValues[0], &kSimpleValues[1], &kSimpleValues[2]};
    for (const Json* listed : admitted_values(item, document_)) {
      const auto is_same = [&](const Json* other) { return same_value(*listed, *other); };
      if (std::ranges::none_of(distinct, is_same)) distinct.push_back(listed);
      if (std::ssize(distinct) > kMostSelected) refuse();
    }
  }
  std::vector<Rule> words;
  words.reserve(distinct.size());
  for (const Json* listed : distinct) words.push_back(grammar_.word(listed->dump()));
  return grammar_.selection(std::move(words), comma_, std::max(shape.items.least, 1),
                            shape.items.most);
}

Rule JsonRules::member(Rule key, const Schemas& schemas, const TaggedSpelling* tags) {
  if (tags == nullptr) return grammar_.sequence({key, colon_, value(schemas)});
  return grammar_.sequence(
      {tags->before_key, key, tags->before_value, value(schemas, tags), tags->after_value});
}

// Its key is none of the shape's names, and matches at most one of its patternProperties.
Rule JsonRules::extra_member(const Shape& shape, const TaggedSpelling* tags) {
  Schemas key_schemas = shape.keys;
  key_schemas.push_back(&schema_of_type(kString));
  std::vector<Rule> ways;
  for (const Shape& key : shapes_of(key_schemas, document_)) {
    require_exclusive(key, document_);
    std::vector<std::string> listed;
    for (const Json* name : admitted_values(key, document_))
      listed.push_back(name->get<std::string>());
    const Automaton unnamed = subtract(key.values ? one_of(listed, budget_) : texts(key),
                                       one_of(shape.names, budget_), budget_);
    for (std::size_t chosen = 0; chosen <= shape.key_patterns.size(); ++chosen) {
      const auto matches = [&](const std::string& pattern) {
        return chosen < shape.key_patterns.size() && pattern == shape.key_patterns[chosen];
      };
      // Beside patterns, as pydantic writes a dict with constrained keys, others need inviting.
      const Schemas schemas = shape.extra_property(matches);
      if (schemas.empty() && !shape.key_patterns.empty()) continue;
      Automaton keys = unnamed;
      for (const std::string& pattern : shape.key_patterns) {
        keys = (matches(pattern) ? intersect : subtract)(keys, document_.pattern(pattern), budget_);
      }
      const Rule rule =
          text(std::move(keys), key.length.most, tags != nullptr ? &tags->key_end : nullptr);
      ways.push_back(member(rule, schemas, tags));
    }
  }
  return grammar_.choice(std::move(ways));
}

// At least one.
Rule JsonRules::members(const Shape& shape, const TaggedSpelling* tags) {
  const int least = std::max(shape.properties.least, 1);
  const bool has_extras = shape.writes_extras();
  const int names = static_cast<int>(shape.names.size());
  const int most =
      !has_extras && shape.properties.most >= names ? kUnbounded : shape.properties.most;
  if (least > most) return grammar_.choice({});
  if (has_extras && least > std::max(names, static_cast<int>(shape.required.size()) + 1)) {
    document_.refuse(ErrorKind::unsupported, *shape.parts.front(),
                     "a minProperties that needs several undeclared keys cannot be enforced");
  }
  const Rule separator = tags == nullptr ? comma_ : grammar_.sequence({});
  const Rule nothing = grammar_.choice({});
  const Rule extra = has_extras ? extra_member(shape, tags) : nothing;

  // From the last name to the first: rest[count] is the rule for the members from that name on,
  // when `count` came before. With no maximum, the last entry stands for all higher counts.
  const int top = most == kUnbounded ? std::min(least, names + 1) : std::min(most, names);
  const auto after = [&](int count, Rule rule) {
    return count == 0 ? rule : grammar_.sequence({separator, rule});
  };
  std::vector<Rule> rest;
  for (int count = 0; count <= top; ++count) {
    // A key may be written twice, so all the extras together are sure to count only as one.
    const Rule extras = count + 1 < least
                            ? nothing
                            : after(count, grammar_.list(extra, separator, 1,
                                                         most == kUnbounded ? most : most - count));
    rest.push_back(count >= least ? grammar_.optional(extras) : extras);
  }
  for (int index = names - 1; index >= 0; --index) {
    const std::string& name = shape.names[index];
    const Rule key = grammar_.word(tags == nullptr ? Json(name).dump() : name);
    const Rule own = shape.keys.empty() || admits(shape.keys, Json(name), document_)
                         ? member(key, shape.property(name, document_), tags)
                         : nothing;
    const bool required = shape.is_required(name);
    for (int count = 0; count <= top; ++count) {
      const Rule written =
          count == most ? nothing
                        : grammar_.sequence({after(count, own), rest[std::min(count + 1, top)]});
      rest[count] = required ? written : grammar_.choice({written, rest[count]});
    }
  }
  return rest[0];
}

}  // namespace nybble::text::schema
