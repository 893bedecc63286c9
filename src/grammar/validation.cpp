#include "grammar/validation.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "grammar/formats.h"
#include "tokenizer/characters.h"

namespace nybble::text::schema {
namespace {

constexpr std::size_t kDeepestCheck = 512;

class Validator {
 public:
  explicit Validator(Document& document) : document_(document), budget_(document.budget()) {}

  bool fits(const Json* schema, const Json& value) {
    Evaluated evaluated;
    return fits(schema, value, evaluated);
  }

 private:
  // The items or members of one value that some schema has checked.
  using Evaluated = std::set<const Json*>;

  // An absent schema always holds. One that does not hold adds nothing to `evaluated`.
  bool fits(const Json* schema, const Json& value, Evaluated& evaluated) {
    if (schema == nullptr) return true;
    budget_.spend(1 + entered_.size() / 8);
    const std::pair check(schema, &value);
    if (std::ranges::count(entered_, check) > 0) return true;  // it includes itself
    if (entered_.size() == kDeepestCheck) {
      document_.refuse(ErrorKind::unsupported, *schema, "the schemas nest too deep");
    }
    entered_.push_back(check);
    const Keywords& keywords = document_.keywords(*schema);
    Evaluated own;
    const bool holds = (keywords.types & type_of(value)) != 0 && is_listed(keywords, value) &&
                       fits_as_its_type(keywords, value, own) &&
                       fits_subschemas(keywords, value, own) && fits_rest(keywords, value, own);
    entered_.pop_back();
    if (holds) evaluated.merge(own);
    return holds;
  }

  bool is_listed(const Keywords& keywords, const Json& value) {
    // Most values come from the list itself, whose addresses ascend.
    if (!keywords.values || std::ranges::binary_search(*keywords.values, &value)) return true;
    budget_.spend(keywords.values->size());
    return std::ranges::any_of(*keywords.values,
                               [&](const Json* listed) { return same_value(*listed, value); });
  }

  bool fits_as_its_type(const Keywords& keywords, const Json& value, Evaluated& evaluated) {
    if (is_any_number(value)) return keywords.number.admits(Decimal::of(value));
    if (value.is_array()) return fits_array(keywords, value, evaluated);
    if (value.is_object()) return fits_object(keywords, value, evaluated);
    if (!value.is_string()) return true;
    const auto& text = value.get_ref<const std::string&>();
    budget_.spend(text.size() / 8);
    if (!keywords.length.has(count_characters(text))) return false;
    // Beside a pattern or a list of values, a format may mean another spelling.
    if (keywords.pattern) return document_.pattern(*keywords.pattern).accepts(text);
    return keywords.format.empty() || keywords.values ||
           document_.pattern(find_format(keywords.format)->outline).accepts(text);
  }

  bool fits_array(const Keywords& keywords, const Json& value, Evaluated& evaluated) {
    std::size_t contained = 0;
    for (std::size_t index = 0; index < value.size(); ++index) {
      const Json& item = value[index];
      if (!fits(keywords.item(index), item)) return false;
      const bool counts = keywords.contains != nullptr && fits(keywords.contains, item);
      contained += counts ? 1 : 0;
      if (counts || keywords.item(index) != nullptr) evaluated.insert(&item);
      for (std::size_t earlier = 0; keywords.unique && earlier < index; ++earlier) {
        budget_.spend(1);
        if (same_value(value[earlier], item)) return false;
      }
    }
    return keywords.items.has(value.size()) &&
           (keywords.contains == nullptr || keywords.contained.has(contained));
  }

  bool fits_object(const Keywords& keywords, const Json& value, Evaluated& evaluated) {
    const auto has = [&](const std::string& name) {
      budget_.spend(1 + value.size() / 4);
      return value.contains(name);
    };
    for (const auto& [name, member] : value.get_ref<const Json::object_t&>()) {
      budget_.spend(1 + (keywords.declared != nullptr ? keywords.declared->size() / 4 : 0));
      if (keywords.keys != nullptr && !fits(keywords.keys, Json(name))) return false;
      for (const Json* schema : keywords.member(&name, document_.key_test(name))) {
        if (!fits(schema, member)) return false;
        evaluated.insert(&member);
      }
    }
    for (const auto& [name, needed] : keywords.needs) {
      if (has(name) && !has(needed)) return false;
    }
    for (const auto& [name, schema] : keywords.dependent_schemas) {
      if (has(name) && !fits(schema, value, evaluated)) return false;
    }
    return keywords.properties.has(value.size()) && std::ranges::all_of(keywords.required, has);
  }

  bool fits_subschemas(const Keywords& keywords, const Json& value, Evaluated& evaluated) {
    const auto holds = [&](const Json* schema) { return fits(schema, value, evaluated); };
    const auto count_holding = [&](const Json& branches) {
      return std::count_if(branches.begin(), branches.end(),
                           [&](const Json& branch) { return holds(&branch); });
    };
    return std::ranges::all_of(keywords.all_of, holds) &&
           (keywords.any_of == nullptr || count_holding(*keywords.any_of) > 0) &&
           (keywords.one_of == nullptr || count_holding(*keywords.one_of) == 1) &&
           (keywords.negated == nullptr || !fits(keywords.negated, value)) &&
           (keywords.condition == nullptr ||
            holds(holds(keywords.condition) ? keywords.then : keywords.otherwise));
  }

  bool fits_rest(const Keywords& keywords, const Json& value, Evaluated& evaluated) {
    const Json* schema =
        value.is_array() ? keywords.unevaluated_items : keywords.unevaluated_properties;
    if (schema == nullptr || !value.is_structured()) return true;
    return std::all_of(value.begin(), value.end(), [&](const Json& child) {
      return !evaluated.insert(&child).second || fits(schema, child);
    });
  }

  Document& document_;
  Budget& budget_;
  std::vector<std::pair<const Json*, const Json*>> entered_;  // each schema with its value
};

}  // namespace

bool admits(const Schemas& schemas, const Json& value, Document& document) {
  return std::ranges::all_of(schemas, [&](const Term& term) {
    return Validator(document).fits(term.schema, value) != term.negated;
  });
}

}  // namespace nybble::text::schema
