#include "text/schema/validation.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "text/characters.h"

namespace nybble::text::schema {
namespace {

constexpr int kDeepestProof = 4;
constexpr int kDeepestRival = 16;

// Calls `visit(part, branch)` for each branch of a oneOf but the first that the shape took.
template <typename Visit>
void for_each_rival(const Shape& shape, const Visit& visit) {
  for (const Json* part : shape.parts) {
    const auto branches = part->find("oneOf");
    if (branches == part->end()) continue;
    bool passed = false;
    for (const Json& branch : *branches) {
      if (!passed && std::ranges::count(shape.parts, &branch) > 0) {
        passed = true;
      } else {
        visit(*part, branch);
      }
    }
  }
}

class Validator {
 public:
  explicit Validator(Document& document) : document_(document) {}

  // `rivals` counts the oneOfs that were entered for this same value.
  bool fits_any(const Schemas& schemas, const Json& value, int rivals = 0) {
    return std::ranges::any_of(shapes_of(schemas, document_), [&](const Shape& shape) {
      const auto is_value = [&](const Json* listed) { return same_value(*listed, value); };
      return (!shape.values || std::ranges::any_of(*shape.values, is_value)) &&
             fits(shape, value, rivals);
    });
  }

  // But for the shape's `values`.
  bool fits(const Shape& shape, const Json& value, int rivals = 0) {
    document_.budget().spend(1 + shape.parts.size());
    bool holds = (shape.types & type_of(value)) != 0 && fits_keywords(shape, value);
    for_each_rival(shape, [&](const Json& part, const Json& branch) {
      if (rivals > kDeepestRival) {
        document_.refuse(ErrorKind::unsupported, part, "oneOf refers to itself, or nests too deep");
      }
      holds = holds && !fits_any({&branch}, value, rivals + 1);
    });
    return holds;
  }

  // Whether nothing that is written for `own` fits `others`. False if in doubt.
  bool apart(const Shape& own, const Schemas& others, int depth) {
    if (own.values) {
      return std::ranges::none_of(*own.values, [&](const Json* value) {
        return fits(own, *value) && fits_any(others, *value);
      });
    }
    return std::ranges::all_of(shapes_of(others, document_), [&](const Shape& other) {
      if (other.values) {
        return std::ranges::none_of(*other.values, [&](const Json* value) {
          return (own.types & type_of(*value)) != 0 && fits_keywords(own, *value);
        });
      }
      Types shared = own.written_types() & other.types;
      if ((own.written_types() & kFraction) != 0) shared |= other.types & kInteger;  // as 1.0
      if (own.number.excludes(other.number)) shared &= ~kNumber;
      if ((shared & kString) != 0 && strings_apart(own, other)) shared &= ~kString;
      if ((shared & kArray) != 0 && arrays_apart(own, other, depth)) shared &= ~kArray;
      if ((shared & kObject) != 0 && objects_apart(own, other, depth)) shared &= ~kObject;
      return shared == 0;
    });
  }

 private:
  static bool counts_apart(Counts first, Counts second) {
    return first.most < second.least || second.most < first.least;
  }

  bool fits_keywords(const Shape& shape, const Json& value) {
    if (value.is_number()) return shape.number.admits(Decimal::of(value));
    if (value.is_array()) return fits_array(shape, value);
    if (value.is_object()) return fits_object(shape, value);
    if (!value.is_string()) return true;
    const auto& text = value.get_ref<const std::string&>();
    document_.budget().spend(text.size() * (1 + shape.patterns.size()) / 8);
    return shape.length.has(count_characters(text)) &&
           std::ranges::all_of(shape.patterns, [&](const std::string& pattern) {
             return document_.pattern(pattern).accepts(text);
           });
  }

  bool fits_array(const Shape& shape, const Json& value) {
    for (std::size_t index = 0; index < value.size(); ++index) {
      if (!fits_any(shape.item(index), value[index])) return false;
      for (std::size_t earlier = 0; shape.unique != nullptr && earlier < index; ++earlier) {
        document_.budget().spend(1);
        if (same_value(value[earlier], value[index])) return false;
      }
    }
    return shape.items.has(value.size());
  }

  bool fits_object(const Shape& shape, const Json& value) {
    for (const auto& entry : value.items()) {
      if (!fits_any(shape.keys, Json(entry.key())) ||
          !fits_any(shape.property(entry.key(), document_), entry.value())) {
        return false;
      }
    }
    const auto is_there = [&](const std::string& name) { return value.contains(name); };
    return shape.properties.has(value.size()) && std::ranges::all_of(shape.required, is_there);
  }

  bool all_apart(const Schemas& own, const Schemas& others, int depth) {
    return depth < kDeepestProof &&
           std::ranges::all_of(
               shapes_of(own, document_),
               [&](const Shape& shape) { return apart(shape, others, depth + 1); });
  }

  bool strings_apart(const Shape& own, const Shape& other) {
    Automaton shared = any_text(0, document_.budget());
    for (const Shape* shape : {&own, &other}) {
      for (const std::string& pattern : shape->patterns) {
        shared = intersect(shared, document_.pattern(pattern), document_.budget());
      }
    }
    return shared.states.empty() || counts_apart(own.length, other.length);
  }

  bool arrays_apart(const Shape& own, const Shape& other, int depth) {
    const std::size_t distinct = std::max(own.prefix_items, other.prefix_items) + 1;
    for (std::size_t index = 0; index < distinct && std::cmp_less(index, own.items.least);
         ++index) {
      if (all_apart(own.item(index), other.item(index), depth)) return true;
    }
    return counts_apart(own.items, other.items);
  }

  bool objects_apart(const Shape& own, const Shape& other, int depth) {
    const auto is_never_written = [&](const std::string& name) {
      return (!own.writes_extras() && std::ranges::count(own.names, name) == 0) ||
             shapes_of(own.property(name, document_), document_).empty();
    };
    const auto differs = [&](const std::string& name) {
      return all_apart(own.property(name, document_), other.property(name, document_), depth);
    };
    return counts_apart(own.properties, other.properties) ||
           std::ranges::any_of(own.required, differs) ||
           std::ranges::any_of(other.required, is_never_written);
  }

  Document& document_;
};

}  // namespace

bool admits(const Schemas& schemas, const Json& value, Document& document) {
  return Validator(document).fits_any(schemas, value);
}

std::vector<const Json*> admitted_values(const Shape& shape, Document& document) {
  std::vector<const Json*> values = shape.values.value_or(std::vector<const Json*>());
  std::erase_if(values,
                [&](const Json* value) { return !Validator(document).fits(shape, *value); });
  return values;
}

void require_exclusive(const Shape& shape, Document& document) {
  if (shape.values) return;  // admitted_values() leaves out those that fit twice
  for_each_rival(shape, [&](const Json& part, const Json& branch) {
    if (Validator(document).apart(shape, {&branch}, 0)) return;
    document.refuse(ErrorKind::unsupported, part,
                    "a oneOf whose branches may overlap cannot be enforced; use anyOf");
  });
}

}  // namespace nybble::text::schema
