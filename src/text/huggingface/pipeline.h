#pragma once

#include "text/huggingface/settings.h"
#include "text/tokenizer_spec.h"

namespace nybble::text::huggingface {

// Reads a tokenizer.json's normalizer, pre-tokenizer, model settings, post-processor and decoder.
// `root` is what extract_model_tables() left, and `spec` has the vocabulary.
void read_pipeline(const Json& root, TokenizerSpec& spec);

}  // namespace nybble::text::huggingface
