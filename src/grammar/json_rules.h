#pragma once

#include <map>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "grammar/grammar.h"
#include "grammar/shape.h"

namespace nybble::text::schema {

// The tags of a format that writes an object's members between tags, with no quotes around keys and
// strings.
struct TaggedSpelling {
  Rule before_key = 0;
  Rule before_value = 0;
  Rule between_members = 0;
  Rule after_members = 0;
  std::string key_end;  // what a key cannot contain
  Automaton strings;    // the texts that a bare string may be
};

// No white space, one space, or a line end and a bounded indent.
Rule white_space(Grammar& grammar);

// Adds to a grammar the ways to write a document's values.
class JsonRules {
 public:
  // Properties come in the schema's order, unless `any_order` is set.
  JsonRules(Grammar& grammar, Document& document, bool any_order = false);

  Rule any_value();
  Rule object();
  Rule tagged_object(const TaggedSpelling& spelling);

 private:
  // `tags` is null for JSON. A value's rule is a choice that finish() fills, so that neither
  // recursive nor deep schemas make this code recurse.
  Rule value(const Schemas& schemas, const TaggedSpelling* tags = nullptr);
  Rule finish(Rule rule);
  void add_shape(Rule choice, const Shape& shape, const TaggedSpelling* tags);

  Rule number(const Shape& shape, Types types);
  Automaton texts(const Shape& shape);
  Rule text(Automaton texts, int most, const Automaton* bare);
  Rule string(const Shape& shape, const TaggedSpelling* tags);

  Rule enclosed(Rule open, Rule filled, bool may_be_empty, Rule close);
  Rule array(const Shape& shape);
  bool has_enough_values(const Shape& shape);
  Rule items(const Shape& shape, Rule comma);
  Rule counted_items(const Shape& shape, Rule comma);

  Rule member(Rule key, const Schemas& schemas, const TaggedSpelling* tags);
  Rule named_member(const Shape& shape, const std::string& name, const TaggedSpelling* tags);
  Rule extra_member(const Shape& shape, const TaggedSpelling* tags);
  Rule members(const Shape& shape, const TaggedSpelling* tags);
  Rule members_in_any_order(const Shape& shape, const std::vector<Rule>& named, Rule extra,
                            Rule separator);
  Rule members_in_order(const Shape& shape, const std::vector<Rule>& named, Rule extra,
                        Rule separator);

  using Job = std::pair<Schemas, const TaggedSpelling*>;
  using Texts = std::vector<std::string>;
  using StringKey = std::tuple<Texts, Texts, Texts, Texts, int, int, bool>;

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

}  // namespace nybble::text::schema
