#include "grammar/keywords.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "grammar/document.h"
#include "grammar/formats.h"

namespace nybble::text::schema {
namespace {

// The keywords that validate, in any draft, and that nothing here applies. Every other unknown one
// is an annotation, as the standard says.
constexpr auto kUnenforced = std::to_array<std::string_view>(
    {"$dynamicRef", "$recursiveRef", "divisibleBy", "disallow", "extends"});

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

JsonList items_of(const Json* list) {
  JsonList items;
  if (list == nullptr) return items;
  for (const Json& item : *list) items.push_back(&item);
  return items;
}

class KeywordReader {
 public:
  KeywordReader(const Json& schema, Document& document) : schema_(schema), document_(document) {}

  Keywords read() && {
    read_.schema = &schema_;
    if (schema_.is_boolean()) {
      if (schema_ == false) read_.types = 0;
      return std::move(read_);
    }
    if (!schema_.is_object()) malformed("a schema must be an object, true or false");
    for (const auto& entry : schema_.items()) {
      if (std::ranges::count(kUnenforced, entry.key()) > 0) unenforced(entry.key());
    }
    read_type();
    read_values();
    read_number();
    read_string();
    read_array();
    read_object();
    read_dependencies();
    read_combinations();
    return std::move(read_);
  }

 private:
  using Wanted = Document::Wanted;

  void unenforced(std::string_view what) const {
    if (document_.lenient()) return;
    document_.refuse(ErrorKind::unsupported, schema_, fmt::format("{} cannot be enforced", what));
  }
  [[noreturn]] void malformed(std::string_view fault) const {
    document_.refuse(ErrorKind::invalid_argument, schema_, fault);
  }

  const Json* hinting(const Json* found, Types hint) {
    if (found != nullptr) read_.hinted |= hint;
    return found;
  }
  const Json* find(const char* keyword, Types hint = 0) {
    return hinting(keyword_in(schema_, keyword), hint);
  }
  const Json* get(const char* keyword, Wanted wanted, Types hint = 0) {
    return hinting(document_.get(schema_, keyword, wanted), hint);
  }
  bool flag(const char* keyword) {
    const Json* found = get(keyword, Wanted::flag);
    return found != nullptr && *found == true;
  }
  Counts counts(const char* least, const char* most, Types hint, int usual_least = 0) {
    if (schema_.contains(least) || schema_.contains(most)) read_.hinted |= hint;
    return {document_.count(schema_, least, usual_least),
            document_.count(schema_, most, kUnbounded)};
  }
  std::string key_of(const Json& name) const {
    if (!name.is_string()) malformed("a required property's name must be a string");
    return name.get<std::string>();
  }

  void read_type() {
    const Json* type = find("type");
    if (type == nullptr) return;
    read_.types = flag("nullable") ? kNull : 0;
    for (const Json& name : type->is_array() ? *type : Json::array({*type})) {
      const auto known = std::ranges::find_if(kTypeNames, [&](const auto& entry) {
        return name.is_string() && name.get_ref<const std::string&>() == entry.first;
      });
      if (known == kTypeNames.end()) malformed(fmt::format("there is no type {}", name.dump()));
      read_.types |= known->second;
    }
  }

  void read_values() {
    if (const Json* listed = get("enum", Wanted::list)) read_.values = items_of(listed);
    const Json* only = find("const");
    if (only == nullptr) return;
    if (!read_.values) read_.values = {only};
    std::erase_if(*read_.values, [&](const Json* value) { return !same_value(*value, *only); });
  }

  void read_number() {
    for (const bool upper : {false, true}) {
      const char* exclusive = upper ? "exclusiveMaximum" : "exclusiveMinimum";
      const Json* strict = find(exclusive);
      const bool is_flag = strict != nullptr && strict->is_boolean();  // as in draft 4
      if (const Json* limit = get(upper ? "maximum" : "minimum", Wanted::number, kNumber)) {
        read_.number.bounds.push_back({Decimal::of(*limit), upper, is_flag && *strict == true});
      }
      if (strict == nullptr || is_flag) continue;
      read_.number.bounds.push_back(
          {Decimal::of(*get(exclusive, Wanted::number, kNumber)), upper, true});
    }
    if (const Json* given = get("multipleOf", Wanted::number, kNumber)) {
      if (nearest_double(*given) <= 0) malformed("multipleOf must be above 0");
      const Decimal factor = Decimal::of(*given);
      if (factor.whole.size() + factor.fraction.size() > kMostFactorDigits) {
        unenforced("a multipleOf with so many digits");
      } else {
        read_.number.factors.push_back(factor);
      }
    }
  }

  void read_string() {
    read_.length = counts("minLength", "maxLength", kString);
    if (const Json* pattern = get("pattern", Wanted::text, kString)) {
      read_.pattern = pattern->get<std::string>();
    }
    const Json* format = get("format", Wanted::text);
    if (format != nullptr && find_format(format->get_ref<const std::string&>()) != nullptr) {
      read_.format = format->get<std::string>();
      read_.hinted |= kString;
    }
  }

  void read_array() {
    read_.items = counts("minItems", "maxItems", kArray);
    const Json* prefix = get("prefixItems", Wanted::list, kArray);
    read_.rest = find("items", kArray);
    if (read_.rest != nullptr && read_.rest->is_array()) {  // as before draft 2020
      prefix = std::exchange(read_.rest, find("additionalItems"));
    }
    read_.prefix = items_of(prefix);
    read_.unique = flag("uniqueItems");
    read_.contains = find("contains", kArray);
    read_.contained = counts("minContains", "maxContains", kArray, 1);
    read_.unevaluated_items = find("unevaluatedItems", kArray);
  }

  void read_object() {
    read_.properties = counts("minProperties", "maxProperties", kObject);
    read_.declared = get("properties", Wanted::object, kObject);
    read_.patterned = get("patternProperties", Wanted::object, kObject);
    read_.additional = find("additionalProperties", kObject);
    read_.unevaluated_properties = find("unevaluatedProperties", kObject);
    read_.keys = find("propertyNames");
    for (const Json* name : items_of(get("required", Wanted::list, kObject))) {
      read_.required.push_back(key_of(*name));
    }
    if (const Json* discriminator = find("discriminator")) {
      const Json* name = keyword_in(*discriminator, "propertyName");
      if (name != nullptr) read_.discriminator = key_of(*name);
    }
  }

  // Draft 2019 split the first keyword into the other two.
  void read_dependencies() {
    for (const char* keyword : {"dependencies", "dependentRequired", "dependentSchemas"}) {
      const Json* dependencies = get(keyword, Wanted::object, kObject);
      if (dependencies == nullptr) continue;
      for (const auto& [name, needed] : dependencies->get_ref<const Json::object_t&>()) {
        if (needed.is_array() || needed.is_string()) {  // a string iterates as a list of one
          for (const Json& other : needed) read_.needs.emplace_back(name, key_of(other));
        } else {
          read_.dependent_schemas.emplace_back(name, &needed);
        }
      }
    }
  }

  void read_combinations() {
    read_.all_of = items_of(get("allOf", Wanted::list));
    if (get("$ref", Wanted::text) != nullptr) {
      read_.all_of.insert(read_.all_of.begin(), &document_.resolve(schema_));
    }
    read_.any_of = get("anyOf", Wanted::list);
    read_.one_of = get("oneOf", Wanted::list);
    read_.negated = find("not");
    read_.condition = find("if");
    read_.then = find("then");
    read_.otherwise = find("else");
  }

  const Json& schema_;
  Document& document_;
  Keywords read_;
};

}  // namespace

bool is_any_number(const Json& value) {
  return value.is_number() || long_integer_digits(value).has_value();
}

double nearest_double(const Json& number) {
  const std::optional<std::string> digits = long_integer_digits(number);
  return (digits ? Json::parse(*digits) : number).get<double>();
}

Types type_of(const Json& value) {
  if (long_integer_digits(value)) return kInteger;
  if (value.is_number())
    return value.get<double>() == std::floor(value.get<double>()) ? kInteger : kFraction;
  if (value.is_structured()) return value.is_array() ? kArray : kObject;
  return value.is_string() ? kString : value.is_boolean() ? kBoolean : kNull;
}

bool same_value(const Json& first, const Json& second) {
  // Beside a number that was rounded, an integer beyond 64 bits must be rounded too.
  if (first.is_number() != second.is_number() && is_any_number(first) && is_any_number(second)) {
    return nearest_double(first) == nearest_double(second);
  }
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

void Counts::narrow(Counts other) {
  least = std::max(least, other.least);
  most = std::min(most, other.most);
}

Keywords Keywords::read(const Json& schema, Document& document) {
  return KeywordReader(schema, document).read();
}

JsonList Keywords::member(const std::string* name, const KeyTest& matches) const {
  JsonList found;
  if (declared != nullptr && name != nullptr) {
    if (const Json* own = keyword_in(*declared, *name)) found.push_back(own);
  }
  if (patterned != nullptr) {
    for (const auto& entry : patterned->items()) {
      if (matches(entry.key())) found.push_back(&entry.value());
    }
  }
  if (additional != nullptr && found.empty()) found.push_back(additional);
  return found;
}

}  // namespace nybble::text::schema
