#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/tokenizer_spec.h"

// Steps that a tokenizer.json spells out, and that the other formats only imply.
namespace nybble::text {

inline constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view kPunctuation = R"([\p{P}$+<=>^`|~])";

inline PatternSpec regex(std::string_view text) {
  return {.text = std::string(text), .is_regex = true};
}

// Sets up a byte-level BPE with the pre-tokenizer that llama.cpp calls `name`. False if that name
// is unknown.
bool set_byte_level(std::string_view name, TokenizerSpec& spec);

struct BertNormalizer {
  bool clean = true;
  bool pad_ideographs = true;
  bool strip_accents = true;
  bool lowercase = true;
};
void add_bert_normalizer(BertNormalizer settings, std::vector<normalize::Step>& steps);
void add_bert_words(std::vector<pre_tokenize::Step>& steps);
DecoderSpec word_piece_decoder(std::string continuation, bool close_up_punctuation);

// All of the three above, and the model.
void set_word_piece(BertNormalizer settings, TokenizerSpec& spec);

void set_bert_layout(std::int32_t cls, std::int32_t sep, TokenizerSpec& spec);
void set_roberta_layout(std::int32_t cls, std::int32_t sep, TokenizerSpec& spec);

// Puts `bos` before each text and `eos` after it, where they are given.
void set_plain_layout(std::optional<std::int32_t> bos, std::optional<std::int32_t> eos,
                      TokenizerSpec& spec);

}  // namespace nybble::text
