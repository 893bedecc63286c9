#pragma once

#include <algorithm>
#include <array>
#include <string_view>

// The names of a model folder's tokenizer files, for the code that reads, downloads and saves them.
namespace nybble {

// A folder's vocabulary is the first of these that it has.
inline constexpr auto kVocabularyFiles = std::to_array<std::string_view>(
    {"tokenizer.json", "tokenizer.model", "qwen.tiktoken", "ice_text.model",
     "sentencepiece.bpe.model", "vocab.json", "vocab.txt"});

// Goes with vocab.json.
inline constexpr std::string_view kMergesFile = "merges.txt";

inline constexpr auto kTokenizerSettingsFiles = std::to_array<std::string_view>(
    {"tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"});

inline bool is_tokenizer_file(std::string_view name) {
  return name == kMergesFile || std::ranges::count(kVocabularyFiles, name) > 0 ||
         std::ranges::count(kTokenizerSettingsFiles, name) > 0;
}

}  // namespace nybble
