#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/tokenizer.h"

namespace nybble::text {

// The `tokenizer.ggml.*` keys of a GGUF file, unchecked. What the file lacks stays empty. The views
// need only outlive the call that reads them.
struct GgufVocabulary {
  std::string architecture;  // general.architecture
  std::string model;
  std::string pre;
  std::vector<std::string_view> tokens;
  std::vector<float> scores;
  std::vector<std::int32_t> token_type;
  std::vector<std::string_view> merges;
  std::string_view precompiled_charsmap;
  std::optional<std::int64_t> bos_token_id;
  std::optional<std::int64_t> eos_token_id;
  std::optional<std::int64_t> unknown_token_id;
  std::optional<std::int64_t> padding_token_id;
  std::optional<std::int64_t> separator_token_id;  // which the file spells "seperator_token_id"
  std::optional<std::int64_t> cls_token_id;
  std::optional<bool> add_bos_token;
  std::optional<bool> add_eos_token;
  std::optional<bool> add_space_prefix;
  std::optional<bool> remove_extra_whitespaces;
};

// Errors name the key, but not the file.
Tokenizer gguf_tokenizer(const GgufVocabulary& file);

}  // namespace nybble::text
