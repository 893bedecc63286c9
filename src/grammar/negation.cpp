#include "grammar/negation.h"

#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "grammar/formats.h"
#include "grammar/validation.h"

namespace nybble::text::schema {
namespace {

Schemas with_term(Schemas schemas, Term term) {
  schemas.push_back(term);
  return schemas;
}

class FailureFinder {
 public:
  FailureFinder(const Shape& shape, Document& document, const Possible& possible)
      : shape_(shape), document_(document), possible_(possible) {}

  std::vector<Way> find(const Json& rival) && {
    const std::vector<const Keywords*> parts = parts_of(rival);
    // The cheap ones first, since a certain failure ends the search.
    for (const auto step :
         {&FailureFinder::by_type, &FailureFinder::by_values, &FailureFinder::by_absence,
          &FailureFinder::by_tag, &FailureFinder::by_scalar, &FailureFinder::by_items,
          &FailureFinder::by_members, &FailureFinder::by_subschemas}) {
      for (const Keywords* part : parts) {
        (this->*step)(*part);
        if (certain_) return {*std::move(certain_)};
      }
    }
    return std::move(ways_);
  }

 private:
  using Narrow = std::function<void(Shape&)>;

  // The schema and all that it includes, but for those that the shape is known to fit.
  std::vector<const Keywords*> parts_of(const Json& schema) {
    std::vector<const Keywords*> parts;
    const auto add = [&](const Json* part) {
      document_.budget().spend(1 + (parts.size() + shape_.parts.size()) / 4);
      if (!shape_.has_part(*part)) add_once(parts, &document_.keywords(*part));
    };
    add(&schema);
    // NOLINTNEXTLINE(modernize-loop-convert): the list grows
    for (std::size_t index = 0; index < parts.size(); ++index) {
      for (const Json* included : parts[index]->all_of) add(included);
    }
    return parts;
  }

  bool has(Types types) const { return (shape_.types & types) != 0; }

  // A way for the values of `types`. It is `free` if all of the shape's values of those types
  // already fail so.
  void offer(Types types, Narrow narrow, bool free = false, bool last_resort = false) {
    if (!has(types)) return;
    document_.budget().spend(10);
    const auto both = [types, narrow = std::move(narrow)](Shape& shape) {
      shape.types &= types;
      narrow(shape);
    };
    ways_.push_back({.narrow = both, .last_resort = last_resort});
    if (free && !has(~types)) certain_ = ways_.back();
  }

  void by_type(const Keywords& rival) {
    offer(kAnyType & ~rival.types, [](Shape&) {}, /*free=*/true);
  }

  // The few listed values that fail some other keyword are not worth a way of their own.
  void by_values(const Keywords& rival) {
    if (!rival.values) return;
    document_.budget().spend(rival.values->size());
    const auto exclude = [&rival](Shape& shape) {
      for (const Json* value : *rival.values) shape.exclude(*value);
    };
    offer(kAnyType, exclude, /*free=*/true);
  }

  bool is_written(const std::string& name) const {
    return shape_.is_named(name) || shape_.is_required(name) || shape_.writes_extras();
  }

  void by_absence(const Keywords& rival) {
    if (!has(kObject)) return;
    for (const std::string& name : rival.required) {
      document_.budget().spend(1 + shape_.names.size() / 4);
      if (shape_.is_required(name)) continue;
      offer(
          kObject, [&name](Shape& shape) { shape.forbid(name); },
          !is_written(name) || !possible_(shape_.property(name, document_)));
      if (certain_) return;
    }
  }

  void offer_member(const std::string& name, const Json* failed, bool free) {
    const auto narrow = [name, failed](Shape& shape) {
      shape.require(name);
      shape.restrict_property(name, {failed, true});
    };
    offer(kObject, narrow, free, /*last_resort=*/!is_written(name));
  }

  JsonList asked_of(const std::string& name, const Keywords& rival) {
    document_.budget().spend(1 + (rival.declared != nullptr ? rival.declared->size() / 4 : 0));
    return rival.member(&name, document_.key_test(name));
  }

  // A required member that cannot fit the rival, as in a tagged union.
  void by_tag(const Keywords& rival) {
    if (shape_.types != kObject) return;
    for (const std::string& name : shape_.required) {
      for (const Json* asked : asked_of(name, rival)) {
        if (possible_(with_term(shape_.property(name, document_), asked))) continue;
        return offer_member(name, asked, /*free=*/true);
      }
    }
  }

  void by_counts(Types type, Counts Shape::* own, Counts rival) {
    const auto offer_range = [&](Counts range) {
      const Counts& known = shape_.*own;
      if (range.least > known.most || range.most < known.least) return;
      offer(
          type, [own, range](Shape& shape) { (shape.*own).narrow(range); },
          range.least <= known.least && known.most <= range.most);
    };
    offer_range({0, rival.least - 1});
    if (rival.most != kUnbounded) offer_range({rival.most + 1, kUnbounded});
  }

  void by_scalar(const Keywords& rival) {
    for (const NumberRule::Bound& bound : rival.number.bounds) {
      offer(kNumber, [&bound](Shape& shape) {
        shape.number.bounds.push_back({bound.limit, !bound.upper, !bound.exclusive});
      });
    }
    for (const Decimal& factor : rival.number.factors) {
      offer(kNumber, [&factor](Shape& shape) { shape.number.non_factors.push_back(factor); });
    }
    by_counts(kString, &Shape::length, rival.length);
    const auto offer_pattern = [&](const std::string& pattern, bool last_resort) {
      if (std::ranges::count(shape_.patterns, pattern) > 0) return;
      offer(
          kString, [&pattern](Shape& shape) { add_once(shape.excluded_patterns, pattern); },
          /*free=*/false, last_resort);
    };
    if (rival.pattern) offer_pattern(*rival.pattern, false);
    // Many validators do not check formats.
    if (!rival.format.empty()) offer_pattern(find_format(rival.format)->outline, true);
  }

  // By an item from `first` to `last` that fails `asked`. Past a prefix, `last` is unbounded.
  void by_item(const Json* asked, std::size_t first, std::size_t last) {
    const Term failed(asked, true);
    const int least = static_cast<int>(first) + 1;
    const bool all_alike = first == last || first >= shape_.prefix_items;
    const Schemas own = shape_.item(first);
    if (all_alike && !possible_(with_term(own, failed))) return;
    const bool all_fail = all_alike && !possible_(with_term(own, asked));
    const auto narrow = [=](Shape& shape) {
      shape.items.narrow({.least = least});
      shape.prefix_items = std::max(shape.prefix_items, first == last ? first + 1 : first);
      if (first == last || all_fail) {
        shape.item_rules.push_back({failed, first, last});
      } else {
        shape.contained.push_back({failed, first, {.least = 1}});
      }
    };
    offer(kArray, narrow, all_fail && shape_.items.least >= least);
  }

  void by_items(const Keywords& rival) {
    if (!has(kArray)) return;
    by_counts(kArray, &Shape::items, rival.items);
    for (std::size_t index = 0; index < rival.prefix.size(); ++index) {
      by_item(rival.prefix[index], index, index);
    }
    if (rival.rest != nullptr) by_item(rival.rest, rival.prefix.size(), kUnbounded);
    if (rival.contains == nullptr) return;
    const auto offer_count = [&](Counts count) {
      offer(kArray, [&rival, count](Shape& shape) {
        shape.contained.push_back({rival.contains, 0, count});
      });
    };
    if (rival.contained.least > 0) offer_count({0, rival.contained.least - 1});
    if (rival.contained.most != kUnbounded) offer_count({rival.contained.most + 1, kUnbounded});
  }

  void by_members(const Keywords& rival) {
    if (!has(kObject)) return;
    by_counts(kObject, &Shape::properties, rival.properties);
    std::vector<std::string> names = shape_.names;
    for (const std::string& name : shape_.required) add_once(names, name);
    if (rival.declared != nullptr) {
      for (const auto& entry : rival.declared->items()) add_once(names, entry.key());
    }
    for (const std::string& name : names) {
      for (const Json* asked : asked_of(name, rival)) {
        if (!possible_(with_term(shape_.property(name, document_), {asked, true}))) continue;
        offer_member(name, asked, /*free=*/false);
      }
      if (rival.keys != nullptr && !admits({rival.keys}, Json(name), document_)) {
        offer(kObject, [name](Shape& shape) { shape.require(name); }, shape_.is_required(name));
      }
    }
    if (shape_.writes_extras()) by_extras(rival);
    for (const auto& need : rival.needs) {
      offer(kObject, [&need](Shape& shape) {
        shape.require(need.first);
        shape.forbid(need.second);
      });
    }
    for (const auto& dependent : rival.dependent_schemas) {
      offer(kObject, [&dependent](Shape& shape) { shape.require(dependent.first); });
      ways_.back().terms = {{dependent.second, true}};
    }
  }

  // One failing member would do, but with keys that have no names it is simpler that all fail.
  void by_extras(const Keywords& rival) {
    if (rival.keys != nullptr) {
      offer(kObject, [&rival](Shape& shape) {
        shape.properties.narrow({.least = 1});
        shape.keys.emplace_back(rival.keys, true);
      });
    }
    if (rival.patterned == nullptr && (rival.additional == nullptr || *rival.additional == true)) {
      return;
    }
    offer(kObject, [&rival](Shape& shape) {
      shape.properties.narrow({.least = 1});
      shape.failed_by_members.push_back(&rival);
      if (rival.patterned != nullptr) {
        for (const auto& entry : rival.patterned->items())
          add_once(shape.key_patterns, entry.key());
      }
      if (rival.declared != nullptr) {
        for (const auto& entry : rival.declared->items()) add_once(shape.names, entry.key());
      }
    });
  }

  void by_subschemas(const Keywords& rival) {
    for (const Json* branches : {rival.any_of, rival.one_of}) {
      if (branches == nullptr) continue;
      Schemas& none = ways_.emplace_back().terms;
      for (const Json& branch : *branches) none.emplace_back(&branch, true);
    }
    if (rival.negated != nullptr) ways_.push_back({.terms = {rival.negated}});
    if (rival.condition == nullptr) return;
    if (rival.then != nullptr) ways_.push_back({.terms = {rival.condition, {rival.then, true}}});
    if (rival.otherwise != nullptr) {
      ways_.push_back({.terms = {{rival.condition, true}, {rival.otherwise, true}}});
    }
  }

  const Shape& shape_;
  Document& document_;
  const Possible& possible_;
  std::vector<Way> ways_;
  std::optional<Way> certain_;
};

}  // namespace

std::vector<Way> ways_to_fail(const Json& rival, const Shape& shape, Document& document,
                              const Possible& possible) {
  return FailureFinder(shape, document, possible).find(rival);
}

}  // namespace nybble::text::schema
