#include "grammar/json_rules.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <tuple>

#include "base/json.h"
#include "grammar/formats.h"
#include "grammar/validation.h"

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

// maxProperties, unless there are too few keys for it to matter.
int most_members(const Shape& shape) {
  const bool matters = shape.writes_extras() || shape.properties.most < std::ssize(shape.names);
  return matters ? shape.properties.most : kUnbounded;
}

// Whether minProperties counts on several extra keys, which must then differ.
bool needs_distinct_keys(const Shape& shape) {
  return shape.properties.least > std::max(std::ssize(shape.names), std::ssize(shape.required) + 1);
}

// The rule for the key `start`, where `expand(key, rule_of)` gives the alternatives for a key, and
// calls `rule_of` for the keys that they go on with.
template <typename Key, typename Expand>
Rule unfold(const Key& start, Grammar& grammar, const Expand& expand) {
  std::map<Key, Rule> rules;
  std::vector<const std::pair<const Key, Rule>*> open;
  const auto rule_of = [&](Key key) {
    const auto [entry, fresh] = rules.try_emplace(std::move(key));
    if (fresh) {
      entry->second = grammar.choice({});
      open.push_back(&*entry);
    }
    return entry->second;
  };
  const Rule first = rule_of(start);
  while (!open.empty()) {
    const auto& [key, choice] = *open.back();
    open.pop_back();
    for (const Rule way : expand(key, rule_of)) grammar.add_to_choice(choice, way);
  }
  return first;
}

class JsonRules {
 public:
  JsonRules(Grammar& grammar, Document& document, bool any_order)
      : grammar_(grammar),
        document_(document),
        budget_(grammar.budget()),
        any_order_(any_order),
        space_(white_space(grammar)),
        comma_(grammar.sequence({grammar.word(","), space_})),
        colon_(grammar.words({":", ": "})),
        quote_(grammar.word("\"")) {}

  Rule any_value() { return finish(value({&document_.root()})); }

  Rule object() { return finish(value({&document_.root(), &schema_of_type(kObject)})); }

  Rule tagged_object(const TaggedSpelling& spelling) {
    std::vector<Rule> ways;
    for (const Shape& shape : shapes_of({&document_.root(), &schema_of_type(kObject)}, document_)) {
      if (shape.values) {
        document_.refuse(ErrorKind::unsupported, document_.root(),
                         "enum or const for all the arguments cannot be enforced in this format");
      }
      if (needs_distinct_keys(shape)) {
        document_.refuse(
            ErrorKind::unsupported, document_.root(),
            "a minProperties that needs several undeclared keys cannot be enforced in this format");
      }
      const Rule filled = grammar_.sequence({members(shape, &spelling), spelling.after_members});
      ways.push_back(may_have_no_members(shape) ? grammar_.optional(filled) : filled);
    }
    return finish(grammar_.choice(std::move(ways)));
  }

 private:
  using Job = std::pair<Schemas, const TaggedSpelling*>;
  using Texts = std::vector<std::string>;
  using StringKey = std::tuple<Texts, Texts, Texts, Texts, int, int, bool>;

  // `tags` is null for JSON. A value's rule is a choice that finish() fills, so that neither
  // recursive nor deep schemas make this code recurse.
  Rule value(const Schemas& schemas, const TaggedSpelling* tags = nullptr) {
    const auto [entry, fresh] = values_.try_emplace({schemas, tags});
    if (fresh) {
      entry->second = grammar_.choice({});
      unfinished_.push_back(entry->first);
    }
    return entry->second;
  }

  Rule finish(Rule rule) {
    while (!unfinished_.empty()) {
      const Job job = std::move(unfinished_.back());
      unfinished_.pop_back();
      for (const Shape& shape : shapes_of(job.first, document_)) {
        add_shape(values_.at(job), shape, job.second);
      }
    }
    return rule;
  }

  void add_shape(Rule choice, const Shape& shape, const TaggedSpelling* tags) {
    const auto add = [&](Rule rule) { grammar_.add_to_choice(choice, rule); };
    if (shape.values) {
      std::vector<std::string> words;
      for (const Json* listed : *shape.values) {
        const bool bare = tags != nullptr && listed->is_string();
        words.push_back(bare ? listed->get<std::string>() : dump_json(*listed));
      }
      add(grammar_.words(std::move(words)));
      return;
    }
    const Types types = shape.written_types();
    if ((types & kNull) != 0) add(grammar_.word("null"));
    for (const bool flag : {true, false}) {
      if ((types & kBoolean) == 0 || std::ranges::count(shape.excluded_flags, flag) > 0) continue;
      add(grammar_.word(flag ? "true" : "false"));
    }
    if ((types & kNumber) != 0) add(number(shape, types));
    if ((types & kString) != 0) add(string(shape, tags));
    if ((types & kArray) != 0) add(array(shape));
    if ((types & kObject) != 0) {
      add(enclosed(needs_distinct_keys(shape) ? grammar_.marked_word("{") : grammar_.word("{"),
                   members(shape, nullptr), may_have_no_members(shape), grammar_.word("}")));
    }
  }

  Rule number(const Shape& shape, Types types) {
    NumberRule rule = shape.number;
    if ((types & kInteger) == 0) rule.non_factors.push_back({.whole = "1"});
    const bool integers = (types & kFraction) == 0;
    const auto [entry, fresh] = numbers_.try_emplace({rule, integers});
    if (fresh) entry->second = grammar_.text(rule.spellings(integers, budget_));
    return entry->second;
  }

  // But for maxLength, which the matcher counts.
  Automaton texts(const Shape& shape) {
    Automaton result = any_text(shape.length.least, budget_);
    for (const std::string& pattern : shape.patterns) {
      result = intersect(result, document_.pattern(pattern), budget_);
    }
    for (const std::string& format : shape.formats) {
      Automaton both = intersect(result, document_.pattern(find_format(format)->written), budget_);
      // A pattern beside a format may mean another spelling of it, as zod's for a local time does.
      if (!both.states.empty() || shape.patterns.empty()) result = std::move(both);
    }
    for (const std::string& pattern : shape.excluded_patterns) {
      result = subtract(result, document_.pattern(pattern), budget_);
    }
    if (shape.excluded_strings.empty()) return result;
    return subtract(result, one_of(shape.excluded_strings, budget_), budget_);
  }

  // `bare` has the texts that can stand without quotes, or is null for JSON.
  Rule text(Automaton texts, int most, const Automaton* bare) {
    if (bare != nullptr) return grammar_.text(intersect(texts, *bare, budget_), false, most);
    return grammar_.sequence({quote_, grammar_.text(std::move(texts), true, most), quote_});
  }

  Rule string(const Shape& shape, const TaggedSpelling* tags) {
    const auto [entry, fresh] = strings_.try_emplace(
        {shape.patterns, shape.formats, shape.excluded_patterns, shape.excluded_strings,
         shape.length.least, shape.length.most, tags != nullptr});
    if (fresh) {
      entry->second =
          text(texts(shape), shape.length.most, tags != nullptr ? &tags->strings : nullptr);
    }
    return entry->second;
  }

  Rule enclosed(Rule open, Rule filled, bool may_be_empty, Rule close) {
    const Rule inside = grammar_.sequence({filled, space_});
    return grammar_.sequence(
        {open, space_, may_be_empty ? grammar_.optional(inside) : inside, close});
  }

  Rule array(const Shape& shape) {
    const bool distinct = shape.unique && shape.items.most > 1;
    if (distinct && !has_enough_values(shape)) return grammar_.choice({});
    const auto sign = [&](const char* word) {
      return distinct ? grammar_.marked_word(word) : grammar_.word(word);
    };
    const Rule comma = distinct ? grammar_.sequence({sign(","), space_}) : comma_;
    const auto may_lack = [](const Shape::Contained& some) { return some.count.least == 0; };
    return enclosed(
        sign("["), shape.contained.empty() ? items(shape, comma) : counted_items(shape, comma),
        shape.items.least == 0 && std::ranges::all_of(shape.contained, may_lack), sign("]"));
  }

  // False if the items come from a list that is too short for minItems of them to differ.
  bool has_enough_values(const Shape& shape) {
    if (shape.items.least < 2 || shape.prefix_items > 0) return true;
    std::size_t count = 0;
    for (const Shape& item : shapes_of(shape.item(0), document_)) {
      if (!item.values && (item.types & ~(kNull | kBoolean)) != 0) return true;
      const std::size_t simple =
          ((item.types & kNull) != 0 ? 1 : 0) + ((item.types & kBoolean) != 0 ? 2 : 0);
      count += item.values ? item.values->size() : simple;
    }
    return std::cmp_greater_equal(count, shape.items.least);
  }

  // At least one.
  Rule items(const Shape& shape, Rule comma) {
    const int least = std::max(shape.items.least, 1);
    const int most = shape.items.most;
    if (least > most) return grammar_.choice({});
    const int prefix = std::min(static_cast<int>(shape.prefix_items), most);
    // From the last item to the first: the rule for those from `index` on.
    Rule rest = grammar_.choice({});
    if (prefix < most) {
      rest = grammar_.list(value(shape.item(prefix)), comma, std::max(least - prefix, 1),
                           most == kUnbounded ? most : most - prefix);
    }
    for (int index = prefix - 1; index >= 0; --index) {
      const Rule later = grammar_.sequence({comma, rest});
      rest = grammar_.sequence(
          {value(shape.item(index)), index + 1 >= least ? grammar_.optional(later) : later});
    }
    return rest;
  }

  // The same under `contains`, where the rule for the rest depends on what has been found so far.
  Rule counted_items(const Shape& shape, Rule comma) {
    using Found = std::vector<int>;     // for each of shape.contained
    using Key = std::pair<int, Found>;  // with the next item's index
    const std::vector<Shape::Contained>& wanted = shape.contained;
    const int last_index = shape.items.most != kUnbounded
                               ? shape.items.most
                               : std::max(static_cast<int>(shape.prefix_items), shape.items.least);
    return unfold(Key(0, Found(wanted.size())), grammar_, [&](const Key& key, const auto& rule_of) {
      const int index = key.first;
      std::vector<std::pair<Schemas, Found>> kinds;  // of the next item
      if (index < shape.items.most) kinds.emplace_back(shape.item(index), key.second);
      for (std::size_t which = 0; which < wanted.size(); ++which) {
        const auto& [term, first, count] = wanted[which];
        const int found = key.second[which];
        const bool bounded = count.most != kUnbounded;
        if (std::cmp_less(index, first) || (!bounded && found >= count.least)) continue;
        for (auto& [schemas, counts] : std::exchange(kinds, {})) {
          budget_.spend(10 + schemas.size());
          kinds.emplace_back(schemas, counts);
          if (bounded) kinds.back().first.emplace_back(term.schema, !term.negated);
          if (found == count.most) continue;
          schemas.push_back(term);
          ++counts[which];
          kinds.emplace_back(std::move(schemas), std::move(counts));
        }
      }
      std::vector<Rule> ways;
      for (const auto& [schemas, counts] : kinds) {
        const Rule later =
            grammar_.sequence({comma, rule_of(Key(std::min(index + 1, last_index), counts))});
        const auto is_enough = [](int found, const Shape::Contained& some) {
          return found >= some.count.least;
        };
        const bool may_end =
            index + 1 >= shape.items.least && std::ranges::equal(counts, wanted, is_enough);
        ways.push_back(
            grammar_.sequence({value(schemas), may_end ? grammar_.optional(later) : later}));
      }
      return ways;
    });
  }

  Rule member(Rule key, const Schemas& schemas, const TaggedSpelling* tags) {
    if (tags == nullptr) return grammar_.sequence({key, colon_, value(schemas)});
    return grammar_.sequence({tags->before_key, key, tags->before_value, value(schemas, tags)});
  }

  Rule named_member(const Shape& shape, const std::string& name, const TaggedSpelling* tags) {
    if (!admits(shape.keys, Json(name), document_)) return grammar_.choice({});
    return member(grammar_.word(tags == nullptr ? Json(name).dump() : name),
                  shape.property(name, document_), tags);
  }

  // Its key is none of the shape's names, and matches at most one of its patternProperties.
  Rule extra_member(const Shape& shape, const TaggedSpelling* tags) {
    Schemas key_schemas = shape.keys;
    key_schemas.emplace_back(&schema_of_type(kString));
    const Automaton bare = tags != nullptr ? text_without(tags->key_end, budget_) : Automaton();
    std::vector<Rule> ways;
    for (const Shape& key : shapes_of(key_schemas, document_)) {
      std::vector<std::string> listed;
      for (const Json* name : key.values.value_or(JsonList()))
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
          keys =
              (matches(pattern) ? intersect : subtract)(keys, document_.pattern(pattern), budget_);
        }
        const Rule rule = text(std::move(keys), key.length.most, tags != nullptr ? &bare : nullptr);
        ways.push_back(member(rule, schemas, tags));
      }
    }
    return grammar_.choice(std::move(ways));
  }

  // At least one.
  Rule members(const Shape& shape, const TaggedSpelling* tags) {
    const Rule separator = tags == nullptr ? comma_ : tags->between_members;
    const Rule extra = shape.writes_extras() ? extra_member(shape, tags) : grammar_.choice({});
    std::vector<Rule> named;
    named.reserve(shape.names.size());
    for (const std::string& name : shape.names) named.push_back(named_member(shape, name, tags));

    const bool counts_bind =
        shape.properties.least > std::max<int>(std::ssize(shape.required), 1) ||
        most_members(shape) != kUnbounded;
    if (any_order_ && !counts_bind && shape.needs.empty() && std::ssize(named) <= kMostSelected) {
      return members_in_any_order(shape, named, extra, separator);
    }
    return members_in_order(shape, named, extra, separator);
  }

  Rule members_in_any_order(const Shape& shape, const std::vector<Rule>& named, Rule extra,
                            Rule separator) {
    std::vector<Rule> required_first;
    for (const bool required : {true, false}) {
      for (std::size_t index = 0; index < named.size(); ++index) {
        if (shape.is_required(shape.names[index]) == required)
          required_first.push_back(named[index]);
      }
    }
    const Rule before = grammar_.repeat(grammar_.sequence({extra, separator}), 0, kUnbounded);
    const Rule after = grammar_.repeat(grammar_.sequence({separator, extra}), 0, kUnbounded);
    const Rule selected =
        grammar_.selection(std::move(required_first), grammar_.sequence({separator, before}),
                           static_cast<int>(shape.required.size()));
    const Rule last = shape.required.empty() ? grammar_.choice({selected, extra}) : selected;
    return grammar_.sequence({before, last, after});
  }

  // The extras come last.
  Rule members_in_order(const Shape& shape, const std::vector<Rule>& named, Rule extra,
                        Rule separator) {
    const int least = std::max(shape.properties.least, 1);
    const int most = most_members(shape);
    if (least > std::min(most, shape.properties.most)) return grammar_.choice({});
    const int names = static_cast<int>(named.size());
    // Where a key may be written twice, all the extras together are sure to count only as one.
    const int counted_extras = needs_distinct_keys(shape) ? kUnbounded : 1;
    // What writing a name, or leaving it out, decides for each later one: whether that is written.
    using Decided = std::map<int, bool>;
    std::map<std::pair<int, bool>, Decided> implied;
    for (const auto& [key, needed] : shape.needs) {
      budget_.spend(1 + shape.names.size() / 2);
      const auto own = static_cast<int>(std::ranges::find(shape.names, key) - shape.names.begin());
      const auto other =
          static_cast<int>(std::ranges::find(shape.names, needed) - shape.names.begin());
      if (own < other) implied[{own, true}][other] = true;
      if (other < own && own < names) implied[{other, false}][own] = false;
    }

    // The next name's index, and how many members came before. With no maximum, `least` stands for
    // all higher counts too.
    using Key = std::tuple<int, int, Decided>;
    return unfold(Key(0, 0, {}), grammar_, [&](const Key& key, const auto& rule_of) {
      const auto& [index, count, decided] = key;
      const Rule lead = count == 0 ? grammar_.sequence({}) : separator;
      std::vector<Rule> ways;
      if (index == names) {
        if (count >= least && count <= most) ways.push_back(grammar_.sequence({}));
        if (least - count > counted_extras || count >= most) return ways;
        const Rule extras = grammar_.list(extra, separator, std::max(least - count, 1),
                                          most == kUnbounded ? most : most - count);
        ways.push_back(grammar_.sequence({lead, extras}));
        return ways;
      }
      for (const bool written : {true, false}) {
        if (written ? count >= most : shape.is_required(shape.names[index])) continue;
        Decided later = decided;
        budget_.spend(later.size());
        const auto agrees = [&](const Decided::value_type& entry) {
          return later.insert(entry).first->second == entry.second;
        };
        if (!agrees({index, written}) || !std::ranges::all_of(implied[{index, written}], agrees)) {
          continue;
        }
        later.erase(index);
        const int next = written && (most != kUnbounded || count < least) ? count + 1 : count;
        const Rule rest = rule_of(Key(index + 1, next, std::move(later)));
        ways.push_back(written ? grammar_.sequence({lead, named[index], rest}) : rest);
      }
      return ways;
    });
  }

  Grammar& grammar_;
  Document& document_;
  Budget& budget_;
  bool any_order_;
  Rule space_;
  Rule comma_;
  Rule colon_;
  Rule quote_;
  std::map<Job, Rule> values_;
  std::vector<Job> unfinished_;
  std::map<std::pair<NumberRule, bool>, Rule> numbers_;
  std::map<StringKey, Rule> strings_;
};

}  // namespace

Rule white_space(Grammar& grammar) {
  std::vector<std::string> spaces{"", " "};
  for (std::size_t width = 0; width <= kWidestIndent; ++width) {
    spaces.push_back('\n' + std::string(width, ' '));
    spaces.push_back('\n' + std::string(width / 4, '\t'));
  }
  return grammar.words(std::move(spaces));
}

Rule json_value(Grammar& grammar, Document& document) {
  return JsonRules(grammar, document, /*any_order=*/false).any_value();
}

Rule json_object(Grammar& grammar, Document& document, const TaggedSpelling* tags) {
  JsonRules rules(grammar, document, /*any_order=*/true);
  return tags == nullptr ? rules.object() : rules.tagged_object(*tags);
}

}  // namespace nybble::text::schema
