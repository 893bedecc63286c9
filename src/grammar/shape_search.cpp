// shapes_of(): takes each choice that the schemas offer in every way, and drops the dead ends.

#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "grammar/negation.h"
#include "grammar/shape.h"
#include "grammar/validation.h"

namespace nybble::text::schema {
namespace {

// How many levels of members are searched to see whether a shape is a dead end.
constexpr int kDeepestLook = 4;

// A shape, and the choices that are still to be made for it.
struct Draft {
  struct Branches {
    const Json* list;
    bool exclusive;
    int part;
  };
  // A part's `if`, or one of its dependent schemas.
  struct Condition {
    int part;
    const std::pair<std::string, const Json*>* dependent = nullptr;
  };

  Shape shape;
  std::vector<Branches> branches;
  std::vector<Condition> conditions;
  JsonList rivals;         // the schemas that it must not fit
  std::size_t failed = 0;  // how many of them it is known to fail
};

template <typename T>
T take_first(std::vector<T>& list) {
  const T first = list.front();
  list.erase(list.begin());
  return first;
}

class ShapeSearch {
 public:
  explicit ShapeSearch(Document& document) : document_(document), budget_(document.budget()) {}

  // While it only looks ahead, it stops at the first.
  std::vector<Shape> find(const Schemas& schemas) {
    std::vector<Draft> open(1);
    for (const Term& term : schemas) add(open[0], term, Shape::kNoPart);
    std::vector<Shape> shapes;
    while (!open.empty() && (depth_ == 0 || shapes.empty())) {
      Draft draft = std::move(open.back());
      open.pop_back();
      if (draft.shape.types == 0) continue;
      if (draft.shape.values) {
        std::erase_if(*draft.shape.values,
                      [&](const Json* value) { return !admits(schemas, *value, document_); });
        if (!draft.shape.values->empty()) shapes.push_back(std::move(draft.shape));
      } else if (!draft.branches.empty()) {
        choose_branch(std::move(draft), open);
      } else if (!draft.conditions.empty() && !document_.lenient()) {
        choose_outcome(std::move(draft), open);
      } else if (draft.failed < draft.rivals.size() && !document_.lenient()) {
        const Json& rival = *draft.rivals[draft.failed++];
        choose_failure(rival, std::move(draft), open);
      } else if (depth_ == 0 || is_alive(draft)) {
        shapes.push_back(finished(std::move(draft.shape)));
      }
    }
    return shapes;
  }

 private:
  void add(Draft& draft, Term term, int parent) {
    budget_.spend(1 + draft.rivals.size() / 4);
    if (term.negated) return add_once(draft.rivals, term.schema);
    std::vector<std::pair<const Json*, int>> queue{{term.schema, parent}};
    for (std::size_t next = 0; next < queue.size(); ++next) {
      const auto [schema, including] = queue[next];
      budget_.spend(5 + draft.shape.parts.size() / 4);
      if (draft.shape.has_part(*schema)) continue;
      const Keywords& keywords = document_.keywords(*schema);
      const auto part = static_cast<int>(draft.shape.parts.size());
      draft.shape.add(keywords, including, budget_);
      for (const Json* included : keywords.all_of) queue.emplace_back(included, part);
      if (keywords.any_of != nullptr) draft.branches.push_back({keywords.any_of, false, part});
      if (keywords.one_of != nullptr) draft.branches.push_back({keywords.one_of, true, part});
      if (keywords.negated != nullptr) add_once(draft.rivals, keywords.negated);
      if (keywords.condition != nullptr) draft.conditions.push_back({part});
      for (const auto& dependent : keywords.dependent_schemas) {
        draft.conditions.push_back({part, &dependent});
      }
    }
  }

  Draft taking(const Way& way, const Draft& before, int parent) {
    const Shape& shape = before.shape;
    budget_.spend(30 + shape.parts.size() + shape.names.size() + shape.property_rules.size() +
                  shape.excluded_strings.size() + (before.rivals.size() + way.terms.size()) / 4);
    Draft draft = before;
    if (way.narrow) way.narrow(draft.shape);
    for (const Term& term : way.terms) add(draft, term, parent);
    return draft;
  }

  void choose_branch(Draft draft, std::vector<Draft>& open) {
    const Draft::Branches choice = take_first(draft.branches);
    for (const Json& branch : *choice.list) {
      Draft& taken = open.emplace_back(taking({.terms = {&branch}}, draft, choice.part));
      if (!choice.exclusive || taken.shape.values) continue;
      budget_.spend(choice.list->size());
      for (const Json& other : *choice.list) {
        if (&other != &branch) taken.rivals.push_back(&other);
      }
    }
  }

  void choose_outcome(Draft draft, std::vector<Draft>& open) {
    const Draft::Condition choice = take_first(draft.conditions);
    const Keywords& keywords = *draft.shape.parts[choice.part].keywords;
    if (const auto* dependent = choice.dependent) {
      const auto with_key = [=](Shape& shape) {
        shape.types &= kObject;
        shape.require(dependent->first);
      };
      const Way present{{dependent->second}, with_key};
      const Way absent{{}, [=](Shape& shape) { shape.forbid(dependent->first); }};
      return choose({present, absent}, draft, choice.part, open);
    }
    Way holds{.terms = {keywords.condition}};
    Way otherwise;
    if (keywords.then != nullptr) holds.terms.emplace_back(keywords.then);
    if (keywords.otherwise != nullptr) otherwise.terms.emplace_back(keywords.otherwise);
    choose({holds}, draft, choice.part, open);
    // At once, so that conditions which exclude one another do not multiply.
    choose_failure(*keywords.condition, taking(otherwise, draft, choice.part), open);
  }

  void choose_failure(const Json& rival, Draft draft, std::vector<Draft>& open) {
    draft.shape.types = draft.shape.written_types();
    const std::vector<Way> ways = ways_to_fail(
        rival, draft.shape, document_, [&](const Schemas& schemas) { return possible(schemas); });
    if (ways.size() == 1 && ways[0].terms.empty()) {  // as in most unions, which so need no copy
      ways[0].narrow(draft.shape);
      open.push_back(std::move(draft));
      return;
    }
    choose(ways, draft, Shape::kNoPart, open);
  }

  void choose(const std::vector<Way>& ways, const Draft& draft, int parent,
              std::vector<Draft>& open) {
    const std::size_t before = open.size();
    for (const bool last_resort : {false, true}) {
      for (const Way& way : ways) {
        if (way.last_resort != last_resort || (last_resort && open.size() > before)) continue;
        if (Draft taken = taking(way, draft, parent); is_alive(taken)) {
          open.push_back(std::move(taken));
        }
      }
    }
  }

  // False if it is plain that no value can be written.
  bool is_alive(const Draft& draft) {
    const Shape& shape = draft.shape;
    Types types = shape.types;
    if (shape.number.excludes(shape.number)) types &= ~kNumber;
    if (shape.length.least > shape.length.most) types &= ~kString;
    if (shape.items.least > shape.items.most) types &= ~kArray;
    if (shape.properties.least > shape.properties.most) types &= ~kObject;
    if (types != kObject) return types != 0;
    return std::ranges::all_of(shape.required, [&](const std::string& name) {
      return possible(shape.property(name, document_));
    });
  }

  bool possible(const Schemas& schemas) {
    for (const Term& term : schemas) {
      if (term.schema->is_boolean() && *term.schema == term.negated) return false;
    }
    // A schema as its author wrote it is taken to have values.
    if (depth_ == kDeepestLook || (schemas.size() == 1 && !schemas[0].negated)) return true;
    if (const auto known = possible_.find(schemas); known != possible_.end()) return known->second;
    ++depth_;
    const bool found = !find(schemas).empty();
    --depth_;
    return possible_[schemas] = found;
  }

  // Names each key that some rule is about, so that no extra key can be it.
  Shape finished(Shape shape) {
    const auto name = [&](const std::string& key) {
      budget_.spend(1 + shape.names.size() / 4);
      add_once(shape.names, key);
    };
    const bool has_extras = shape.writes_extras();
    for (const std::string& key : shape.required) name(key);
    for (const auto& rule : shape.property_rules) name(rule.first);
    for (bool grew = true; grew;) {
      const std::size_t before = shape.names.size();
      for (const auto& [key, needed] : shape.needs) {
        if (!has_extras && !shape.is_named(key)) continue;
        name(key);
        name(needed);
      }
      grew = shape.names.size() > before;
    }
    return shape;
  }

  Document& document_;
  Budget& budget_;
  std::map<Schemas, bool> possible_;
  int depth_ = 0;
};

}  // namespace

std::vector<Shape> shapes_of(const Schemas& schemas, Document& document) {
  return ShapeSearch(document).find(schemas);
}

}  // namespace nybble::text::schema
