#pragma once

#include <string_view>

#include "tokenizer/tokenizer_spec.h"

// The formats with one entry to a line. `text` is valid UTF-8, and errors name the line.
namespace nybble::text {

// Whether a tokenizer.model starts as a tiktoken file does, not as SentencePiece's.
bool is_tiktoken(std::string_view bytes);

// A token's bytes in base64, and its rank, which is its id. Sets the vocabulary and the model.
void read_tiktoken(std::string_view text, TokenizerSpec& spec);

// merges.txt, for a `spec` that has the vocabulary.
void read_merges_txt(std::string_view text, TokenizerSpec& spec);

// vocab.txt, where a token's id is the number of its line.
void read_vocab_txt(std::string_view text, Vocabulary& vocabulary);

}  // namespace nybble::text
