#pragma once

#include <cstdint>
#include <string_view>

#include "tokenizer/added_token_list.h"
#include "tokenizer/tokenizer_spec.h"

// What some publishers' folders say only in Python code, which Nybble never runs: special tokens,
// what goes around a text, where a reply ends, and the chat format.
namespace nybble::text {

enum class Family : std::uint8_t {
  other,
  qwen1,
  baichuan,
  chatglm1,
  chatglm2,
  chatglm3,
  glm4,
  yuan2,
  minicpm,
};

struct FamilySettings {
  Family family = Family::other;
  bool chats = true;  // false for a base model
  // Baichuan's, which generation_config.json repeats.
  std::int32_t user_marker = 195;
  std::int32_t assistant_marker = 196;
};

// For the publisher's own vocabulary file, which lacks the special tokens that follow it.
void append_family_tokens(Family family, const Vocabulary& vocabulary, AddedTokenList& tokens);

// Last, since it overrules the files. A token that the vocabulary lacks is left out.
void apply_family(const FamilySettings& settings, AddedTokenList& tokens, TokenizerSpec& spec);

// ChatGLM 1 writes line ends, tabs and runs of spaces as tokens such as <n>. The first function
// goes before the vocabulary's own normalizers, and the second after the vocabulary.
void spell_out_white_space(TokenizerSpec& spec);
void decode_spelled_white_space(TokenizerSpec& spec);

}  // namespace nybble::text
