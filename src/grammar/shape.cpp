#include "grammar/shape.h"

#include <nlohmann/json.hpp>

namespace nybble::text::schema {
namespace {

// The schemas of one item or member. `own` gives those that a part has for it. A part's
// `unevaluated` schema applies if neither it nor any part that it includes has one.
template <typename Own>
Schemas child_schemas(const std::vector<Shape::Part>& parts, const Json* Keywords::* unevaluated,
                      const Own& own) {
  Schemas found;
  std::vector<bool> evaluated(parts.size());
  for (std::size_t index = parts.size(); index-- > 0;) {  // each part before its parent
    const Keywords& keywords = *parts[index].keywords;
    JsonList schemas = own(keywords);
    if (schemas.empty() && !evaluated[index] && keywords.*unevaluated != nullptr) {
      schemas.push_back(keywords.*unevaluated);
    }
    if (parts[index].parent != Shape::kNoPart && (evaluated[index] || !schemas.empty())) {
      evaluated[parts[index].parent] = true;
    }
    found.insert(found.begin(), schemas.begin(), schemas.end());
  }
  return found;
}

Schemas member_schemas(const Shape& shape, const std::string* name, const KeyTest& matches) {
  Schemas found = child_schemas(shape.parts, &Keywords::unevaluated_properties,
                                [&](const Keywords& part) { return part.member(name, matches); });
  for (const Keywords* failed : shape.failed_by_members) {
    const JsonList asked = failed->member(name, matches);
    add_once(found, asked.empty() ? Term::nothing() : Term(asked.front(), true));
  }
  return found;
}

}  // namespace

Term Term::nothing() {
  static const Json kFalse = false;
  return &kFalse;
}

void Shape::add(const Keywords& keywords, int parent, Budget& budget) {
  const auto merge = [&](std::vector<std::string>& list, const std::string& entry) {
    budget.spend(1 + list.size() / 4);
    add_once(list, entry);
  };
  const auto append = [&](auto& list, const auto& more) {
    budget.spend(more.size());
    list.insert(list.end(), more.begin(), more.end());
  };
  parts.push_back({&keywords, parent});
  types &= keywords.types;
  hinted |= keywords.hinted;
  if (keywords.values && (!values || keywords.values->size() < values->size())) {
    append(values.emplace(), *keywords.values);
  }

  append(number.bounds, keywords.number.bounds);
  append(number.factors, keywords.number.factors);

  length.narrow(keywords.length);
  if (keywords.pattern) merge(patterns, *keywords.pattern);
  if (!keywords.format.empty()) merge(formats, keywords.format);

  items.narrow(keywords.items);
  prefix_items = std::max(prefix_items, keywords.prefix.size());
  unique = unique || keywords.unique;
  if (keywords.contains != nullptr) contained.push_back({keywords.contains, 0, keywords.contained});

  properties.narrow(keywords.properties);
  if (keywords.declared != nullptr) {
    declares = true;
    for (const auto& entry : keywords.declared->items()) merge(names, entry.key());
  }
  for (const std::string& name : keywords.required) merge(required, name);
  // OpenAPI's, which pydantic writes beside a oneOf even if the property has a default.
  if (keywords.discriminator) merge(required, *keywords.discriminator);
  append(needs, keywords.needs);
  if (keywords.patterned != nullptr) {
    invites_extras = true;
    for (const auto& entry : keywords.patterned->items()) merge(key_patterns, entry.key());
  }
  for (const Json* extras : {keywords.additional, keywords.unevaluated_properties}) {
    if (extras != nullptr && *extras != false) invites_extras = true;
  }
  if (keywords.keys != nullptr) keys.emplace_back(keywords.keys);
}

bool Shape::has_part(const Json& schema) const {
  return std::ranges::any_of(parts,
                             [&](const Part& part) { return part.keywords->schema == &schema; });
}

void Shape::require(const std::string& name) { add_once(required, name); }

void Shape::restrict_property(const std::string& name, Term term) {
  add_once(property_rules, {name, term});
}

void Shape::exclude(const Json& value) {
  if (value.is_boolean()) {
    excluded_flags.push_back(value.get<bool>());
  } else if (is_any_number(value)) {
    number.excluded.push_back(Decimal::of(value));
  } else if (value.is_string()) {
    excluded_strings.push_back(value.get<std::string>());
  } else if (value.is_structured() && value.empty()) {
    (value.is_array() ? items : properties).narrow({.least = 1});
  } else {
    types &= ~type_of(value);  // more than it must, for an array or an object
  }
}

Schemas Shape::item(std::size_t index) const {
  Schemas found = child_schemas(parts, &Keywords::unevaluated_items, [&](const Keywords& part) {
    return part.item(index) != nullptr ? JsonList{part.item(index)} : JsonList();
  });
  for (const ItemRule& rule : item_rules) {
    if (rule.first <= index && index <= rule.last) add_once(found, rule.term);
  }
  return found;
}

Schemas Shape::property(const std::string& name, Document& document) const {
  document.budget().spend(parts.size() * (1 + names.size() / 4) + key_patterns.size() +
                          property_rules.size() / 4);
  Schemas found = member_schemas(*this, &name, document.key_test(name));
  for (const auto& [key, term] : property_rules) {
    if (key == name) add_once(found, term);
  }
  return found;
}

Schemas Shape::extra_property(const KeyTest& matches) const {
  return member_schemas(*this, nullptr, matches);
}

bool Shape::writes_extras() const {
  return !declares || invites_extras || properties.least > std::ssize(names);
}

}  // namespace nybble::text::schema
