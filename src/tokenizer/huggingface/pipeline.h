#pragma once

#include "tokenizer/huggingface/settings.h"
#include "tokenizer/tokenizer_spec.h"

namespace nybble::text::huggingface {

// Reads a tokenizer.json's normalizer, pre-tokenizer, model settings, post-processor and decoder.
// `root` is what extract_model_tables() left, and `spec` has the vocabulary.
void read_pipeline(const Json& root, TokenizerSpec& spec);

// Makes the steps that were read put a space before a text, or put none. With `first_only`, one
// that is added does not also come after each added token.
void set_prefix_space(bool wanted, bool first_only, TokenizerSpec& spec);

}  // namespace nybble::text::huggingface
