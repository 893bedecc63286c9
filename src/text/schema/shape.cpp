#include "text/schema/shape.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "text/schema/regex.h"

namespace nybble::text::schema {
namespace {

// The keywords that validate, in any draft, and that nothing here applies. Every other unknown one
// is an annotation, as the standard says.
constexpr auto kUnenforced = std::to_array<std::string_view>(
    {"if", "contains", "dependencies", "dependentRequired", "dependentSchemas", "unevaluatedItems",
     "unevaluatedProperties", "$dynamicRef", "$recursiveRef", "divisibleBy", "disallow",
     "extends"});

constexpr auto kTypeNames =
    std::to_array<std::pair<std::string_view, Types>>({{"null", kNull},
                                                       {"boolean", kBoolean},
                                                       {"integer", kInteger},
                                                       {"number", kNumber},
                                                       {"string", kString},
                                                       {"array", kArray},
                                                       {"object", kObject}});

const Json* keyword_in(const Json& schema, const std::string& keyword) {
  const auto found = schema.find(keyword);
  return found == schema.end() ? nullptr : &*found;
}

template <typename T>
void add_once(std::vector<T>& list, const T& item, Budget& budget) {
  budget.spend(1 + list.size() / 4);
  if (std::ranges::find(list, item) == list.end()) list.push_back(item);
}

// Adds what the parts from `first` on refer to or include.
void follow(Schemas& parts, std::size_t first, Document& document) {
  for (std::size_t index = first; index < parts.size(); ++index) {
    const Json& part = *parts[index];
    if (!part.is_object() && !part.is_boolean()) {
      document.refuse(ErrorKind::invalid_argument, part,
                      "a schema must be an object, true or false");
    }
    if (document.get(part, "$ref", Document::Wanted::text) != nullptr) {
      add_once(parts, &document.resolve(part), document.budget());
    }
    if (const Json* all = document.get(part, "allOf", Document::Wanted::list)) {
      for (const Json& each : *all) add_once(parts, &each, document.budget());
    }
  }
}

// The first anyOf or oneOf of which the parts have no branch yet.
const Json* open_branches(const Schemas& parts, Document& document) {
  for (const Json* part : parts) {
    for (const char* keyword : {"anyOf", "oneOf"}) {
      const Json* branches = document.get(*part, keyword, Document::Wanted::list);
      if (branches == nullptr) continue;
      document.budget().spend(branches->size() * parts.size() / 4);
      const auto is_taken = [&](const Json& branch) {
        return std::ranges::count(parts, &branch) > 0;
      };
      if (std::none_of(branches->begin(), branches->end(), is_taken)) return branches;
    }
  }
  return nullptr;
}

// Merges one part's keywords into a shape.
class PartReader {
 public:
  PartReader(const Json& part, Shape& shape, Document& document)
      : part_(part), shape_(shape), document_(document) {}

  void read() {
    if (part_ == false) shape_.types = 0;
    if (!part_.is_object()) return;
    for (const auto& entry : part_.items()) {
      if (std::ranges::count(kUnenforced, entry.key()) > 0) unenforced(entry.key());
    }
    // zod writes "nothing" so.
    if (const Json* negated = keyword_in(part_, "not"); negated != nullptr && *negated != false) {
      if (*negated == true || *negated == Json::object()) {
        shape_.types = 0;
      } else {
        unenforced("not");
      }
    }
    read_type();
    read_values();
    read_number();
    read_string();
    read_array();
    read_object();
  }

 private:
  using Wanted = Document::Wanted;

  void unenforced(std::string_view what) const {
    if (document_.lenient()) return;
    document_.refuse(ErrorKind::unsupported, part_, fmt::format("{} cannot be enforced", what));
  }
  [[noreturn]] void malformed(std::string_view fault) const {
    document_.refuse(ErrorKind::invalid_argument, part_, fault);
  }

  const Json* get(const char* keyword, Wanted wanted, Types hint = 0) {
    const Json* found = document_.get(part_, keyword, wanted);
    if (found != nullptr) shape_.hinted |= hint;
    return found;
  }
  bool flag(const char* keyword) {
    const Json* found = get(keyword, Wanted::flag);
    return found != nullptr && *found == true;
  }
  void read_counts(Counts& counts, const char* least, const char* most, Types hint) {
    if (part_.contains(least) || part_.contains(most)) shape_.hinted |= hint;
    counts.least = std::max(counts.least, document_.count(part_, least, 0));
    counts.most = std::min(counts.most, document_.count(part_, most, kUnbounded));
  }

  void read_type() {
    const Json* type = keyword_in(part_, "type");
    if (type == nullptr) return;
    Types types = flag("nullable") ? kNull : 0;
    for (const Json& name : type->is_array() ? *type : Json::array({*type})) {
      const auto known = std::ranges::find_if(kTypeNames, [&](const auto& entry) {
        return name.is_string() && name.get_ref<const std::string&>() == entry.first;
      });
      if (known == kTypeNames.end()) malformed(fmt::format("there is no type {}", name.dump()));
      types |= known->second;
    }
    shape_.types &= types;
  }

  void read_values() {
    if (const Json* listed = get("enum", Wanted::list)) {
      std::vector<const Json*> values;
      for (const Json& value : *listed) values.push_back(&value);
      keep_only(std::move(values));
    }
    if (const Json* value = keyword_in(part_, "const")) keep_only({value});
  }

  void keep_only(std::vector<const Json*> values) {
    document_.budget().spend(values.size() * (shape_.values ? shape_.values->size() + 1 : 1));
    if (shape_.values) {
      std::erase_if(values, [&](const Json* value) {
        return std::ranges::none_of(*shape_.values,
                                    [&](const Json* old) { return same_value(*value, *old); });
      });
    }
    shape_.values = std::move(values);
  }

  void read_number() {
    for (const bool upper : {false, true}) {
      const char* exclusive = upper ? "exclusiveMaximum" : "exclusiveMinimum";
      const Json* strict = keyword_in(part_, exclusive);
      const bool is_flag = strict != nullptr && strict->is_boolean();  // as in draft 4
      if (const Json* limit = get(upper ? "maximum" : "minimum", Wanted::number, kNumber)) {
        shape_.number.bounds.push_back({Decimal::of(*limit), upper, is_flag && *strict == true});
      }
      if (strict == nullptr || is_flag) continue;
      shape_.number.bounds.push_back(
          {Decimal::of(*get(exclusive, Wanted::number, kNumber)), upper, true});
    }
    if (const Json* given = get("multipleOf", Wanted::number, kNumber)) {
      if (given->get<double>() <= 0) malformed("multipleOf must be above 0");
      const Decimal factor = Decimal::of(*given);
      if (factor.whole.size() + factor.fraction.size() > kMostFactorDigits) {
        unenforced("a multipleOf with so many digits");
      } else {
        shape_.number.factors.push_back(factor);
      }
    }
  }

  void read_string() {
    read_counts(shape_.length, "minLength", "maxLength", kString);
    if (const Json* pattern = get("pattern", Wanted::text, kString)) {
      shape_.patterns.push_back(pattern->get<std::string>());
    }
    if (const Json* format = get("format", Wanted::text)) {
      document_.budget().spend(100);
      std::string pattern = format_pattern(format->get_ref<const std::string&>());
      if (pattern.empty()) return;
      shape_.formats.push_back(std::move(pattern));
      shape_.hinted |= kString;
    }
  }

  void read_array() {
    read_counts(shape_.items, "minItems", "maxItems", kArray);
    for (const Json* prefix : {get("prefixItems", Wanted::list), keyword_in(part_, "items")}) {
      if (prefix == nullptr) continue;
      shape_.hinted |= kArray;
      if (prefix->is_array()) shape_.prefix_items = std::max(shape_.prefix_items, prefix->size());
    }
    if (flag("uniqueItems")) shape_.unique = &part_;
  }

  void read_object() {
    read_counts(shape_.properties, "minProperties", "maxProperties", kObject);
    if (const Json* properties = get("properties", Wanted::object, kObject)) {
      shape_.declares = true;
      for (const auto& entry : properties->items())
        add_once(shape_.names, entry.key(), document_.budget());
    }
    if (const Json* names = get("required", Wanted::list, kObject)) {
      for (const Json& name : *names) require(name);
    }
    // OpenAPI's, which pydantic writes beside a oneOf even if the property has a default.
    if (const Json* discriminator = keyword_in(part_, "discriminator")) {
      if (const Json* name = keyword_in(*discriminator, "propertyName")) require(*name);
    }
    if (const Json* patterns = get("patternProperties", Wanted::object, kObject)) {
      shape_.invites_extras = true;
      for (const auto& entry : patterns->items())
        add_once(shape_.key_patterns, entry.key(), document_.budget());
    }
    if (const Json* extras = keyword_in(part_, "additionalProperties")) {
      shape_.hinted |= kObject;
      if (*extras != false) shape_.invites_extras = true;
    }
    if (const Json* keys = keyword_in(part_, "propertyNames")) shape_.keys.push_back(keys);
  }

  void require(const Json& name) {
    if (!name.is_string()) malformed("a required property's name must be a string");
    add_once(shape_.required, name.get<std::string>(), document_.budget());
  }

  const Json& part_;
  Shape& shape_;
  Document& document_;
};

// `name` is null for a key that no part declares.
Schemas member_schemas(const Schemas& parts, const std::string* name,
                       const std::function<bool(const std::string&)>& matches) {
  Schemas found;
  for (const Json* part : parts) {
    const std::size_t before = found.size();
    if (const Json* declared = keyword_in(*part, "properties");
        declared != nullptr && name != nullptr) {
      if (const Json* schema = keyword_in(*declared, *name)) found.push_back(schema);
    }
    if (const Json* patterns = keyword_in(*part, "patternProperties")) {
      for (const auto& entry : patterns->items()) {
        if (matches(entry.key())) found.push_back(&entry.value());
      }
    }
    const Json* extras = keyword_in(*part, "additionalProperties");
    if (extras != nullptr && found.size() == before) found.push_back(extras);
  }
  return found;
}

}  // namespace

Types type_of(const Json& value) {
  if (value.is_number())
    return value.get<double>() == std::floor(value.get<double>()) ? kInteger : kFraction;
  if (value.is_structured()) return value.is_array() ? kArray : kObject;
  return value.is_string() ? kString : value.is_boolean() ? kBoolean : kNull;
}

bool same_value(const Json& first, const Json& second) {
  if (!first.is_structured()) return first == second;
  if (first.type() != second.type() || first.size() != second.size()) return false;
  if (first.is_array()) return std::equal(first.begin(), first.end(), second.begin(), same_value);
  return std::ranges::all_of(first.get_ref<const Json::object_t&>(), [&](const auto& entry) {
    const Json* other = keyword_in(second, entry.first);
    return other != nullptr && same_value(entry.second, *other);
  });
}

bool Counts::has(std::size_t count) const {
  return std::cmp_greater_equal(count, least) && std::cmp_less_equal(count, most);
}

Schemas Shape::item(std::size_t index) const {
  Schemas found;
  for (const Json* part : parts) {
    const Json* prefix = keyword_in(*part, "prefixItems");
    const Json* rest = keyword_in(*part, "items");
    if (rest != nullptr && rest->is_array()) {  // as before draft 2020
      prefix = std::exchange(rest, keyword_in(*part, "additionalItems"));
    }
    if (prefix != nullptr && index < prefix->size()) {
      found.push_back(&(*prefix)[index]);
    } else if (rest != nullptr) {
      found.push_back(rest);
    }
  }
  return found;
}

Schemas Shape::property(const std::string& name, Document& document) const {
  document.budget().spend(parts.size() * (1 + names.size() / 4) + key_patterns.size());
  return member_schemas(parts, &name, [&](const std::string& pattern) {
    return document.pattern(pattern).accepts(name);
  });
}

Schemas Shape::extra_property(const std::function<bool(const std::string&)>& matches) const {
  return member_schemas(parts, nullptr, matches);
}

bool Shape::is_required(const std::string& name) const {
  return std::ranges::find(required, name) != required.end();
}

bool Shape::writes_extras() const {
  return !declares || invites_extras || properties.least > std::ssize(names);
}

std::vector<Shape> shapes_of(const Schemas& schemas, Document& document) {
  std::vector<Schemas> open(1);
  for (const Json* schema : schemas) add_once(open[0], schema, document.budget());
  follow(open[0], 0, document);
  std::vector<Shape> shapes;
  while (!open.empty()) {
    Schemas parts = std::move(open.back());
    open.pop_back();
    if (const Json* branches = open_branches(parts, document)) {
      for (const Json& branch : *branches) {
        document.budget().spend(parts.size());
        open.emplace_back(parts).push_back(&branch);
        follow(open.back(), parts.size(), document);
      }
      continue;
    }
    document.budget().spend(50);
    Shape shape{.parts = std::move(parts)};
    for (const Json* part : shape.parts) PartReader(*part, shape, document).read();
    for (const std::string& name : shape.required) add_once(shape.names, name, document.budget());
    if (shape.types != 0) shapes.push_back(std::move(shape));
  }
  return shapes;
}

}  // namespace nybble::text::schema
