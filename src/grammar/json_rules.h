#pragma once

#include <string>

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

// Adds to a grammar the ways to write a document's values. Properties come in the schema's order.
Rule json_value(Grammar& grammar, Document& document);

// The same for only its objects, whose properties may come in any order. They are written between
// the `tags`, or as JSON if that is null.
Rule json_object(Grammar& grammar, Document& document, const TaggedSpelling* tags = nullptr);

}  // namespace nybble::text::schema
