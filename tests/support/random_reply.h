#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "base/text_file.h"
#include "prompt/tools/reply_planner.h"
#include "tokenizer/characters.h"
#include "tokenizer/tokenizer_spec.h"

namespace nybble::testing {

inline constexpr TokenId kEndOfReply = 256;

// Token b is byte b. Then come kEndOfReply, special markers, and words that straddle JSON's syntax.
inline text::Tokenizer straddling_tokenizer() {
  text::TokenizerSpec spec;
  spec.decoder.byte_level = true;
  std::int32_t next = 0;
  const auto add_word = [&](std::string_view bytes) {
    std::string spelling;
    for (const unsigned char byte : bytes) append_utf8(spelling, text::spell_byte(byte));
    spec.vocabulary.add(spelling, next++);
  };
  for (int byte = 0; byte < 256; ++byte) add_word(std::string(1, static_cast<char>(byte)));
  for (const char* marker :
       {"<end>", "<think>", "</think>", "[TOOL_CALLS]", "[ARGS]", "[CALL_ID]", "<|python_tag|>",
        "<|tool_call|>", "<|/tool_call|>", "<|assistant|>"}) {
    spec.added_tokens.push_back({.content = marker, .id = next++, .special = true});
  }
  for (const char* word :
       {"\",",          "\"}",          "\"]",        "\":",     "{\"",          "[\"",
        "},",           "}}",           "\\\"",       "\\u00",   "true",         "null",
        "word",         " of",          "é",          "你好",    "\xE4\xBD",     "\xA0!",
        "12",           "0.5",          "\n  ",       "e\", \"", "</parameter>", "\n</parameter>\n",
        "</arg_value>", "</tool_call>", "</function>"}) {
    add_word(word);
  }
  return text::Tokenizer(std::move(spec));
}

inline std::vector<TokenId> allowed_tokens(text::schema::Constraint& constraint, std::size_t size) {
  std::vector<float> logits(size);
  constraint.mask(logits);
  std::vector<TokenId> allowed;
  for (TokenId token = 0; token < std::ssize(logits); ++token) {
    if (std::isfinite(logits[token])) allowed.push_back(token);
  }
  return allowed;
}

// Allowed tokens at random, half of them from past the single bytes so that it tends to end. Unset
// if it has not after `most`.
inline std::optional<std::vector<TokenId>> random_reply(text::schema::Constraint& constraint,
                                                        std::size_t size, std::mt19937& random,
                                                        std::size_t most) {
  std::vector<TokenId> reply;
  while (!constraint.complete()) {
    if (reply.size() == most) return std::nullopt;
    std::vector<TokenId> allowed = allowed_tokens(constraint, size);
    if (allowed.back() >= kEndOfReply && random() % 2 == 0) {
      std::erase_if(allowed, [](TokenId token) { return token < kEndOfReply; });
    }
    const TokenId token = allowed[random() % allowed.size()];
    if (token == kEndOfReply) break;
    constraint.advance(token);
    reply.push_back(token);
  }
  return reply;
}

}  // namespace nybble::testing
