#pragma once

#include <string>
#include <string_view>

#include "tokenizer/tokenizer_spec.h"

namespace nybble::text::huggingface {

// Reads model.vocab and model.merges of a tokenizer.json into `spec`, and returns the small rest of
// the JSON. In it each table is only its kind: "object", "list" or "other".
std::string extract_model_tables(std::string_view json, TokenizerSpec& spec);

// Reads a vocab.json: one object of spellings and their ids.
void read_vocabulary_object(std::string_view json, Vocabulary& vocabulary);

// Appends the merge that a line such as "a b" states. The vocabulary must be there already.
void add_merge_line(std::string_view line, TokenizerSpec& spec);

}  // namespace nybble::text::huggingface
