#pragma once

#include <algorithm>
#include <array>
#include <string_view>

#include "model_files/gguf_names.h"

// The names of a model folder's tokenizer files, for the code that reads, downloads and saves them.
namespace nybble {

// A folder's vocabulary is the first of these that it has.
inline constexpr auto kVocabularyFiles = std::to_array<std::string_view>(
    {gguf::kVocabularyFile, "tokenizer.json", "tokenizer.model", "qwen.tiktoken", "ice_text.model",
     "sentencepiece.bpe.model", "vocab.json", "vocab.txt"});

// Also the merges that go with a vocab.json.
inline bool is_vocabulary_file(std::string_view name) {
  return name == "merges.txt" || std::ranges::count(kVocabularyFiles, name) > 0;
}

}  // namespace nybble
