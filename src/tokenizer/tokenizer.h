#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "nybble/overflow.h"
#include "tokenizer/detokenizer.h"
#include "tokenizer/marked_text.h"

namespace nybble::text {

struct TokenizerSpec;

// The tokens that tokenizer_config.json names, where it does.
struct NamedTokens {
  std::optional<std::int32_t> bos;
  std::optional<std::int32_t> eos;
  std::optional<std::int32_t> unk;
  std::optional<std::int32_t> pad;
  std::vector<std::int32_t> turn_ends;  // where a reply stops, though the model's files do not say
};

// What an encoder reads: one text or two, with the special tokens around them.
struct EncoderInput {
  std::vector<std::int32_t> ids;
  std::vector<std::int32_t> type_ids;  // one for each id
  std::size_t truncated = 0;           // how many of the texts' tokens did not fit
};

// Throws an Error that names the first byte which is not UTF-8.
void check_utf8(std::string_view text);

// Text to token ids and back. Immutable, so safe from several threads; copies share their tables.
class Tokenizer {
 public:
  // Reads the folder's vocabulary, in any format, with the settings beside it.
  static Tokenizer load(const std::filesystem::path& folder);

  explicit Tokenizer(TokenizerSpec spec);

  // As transformers' tokenizer(text, add_special_tokens=add_special). Refuses invalid UTF-8.
  std::vector<std::int32_t> encode(std::string_view text, bool add_special) const;

  // For a rendered chat. Adds no special tokens, and takes none from the quoted ranges.
  std::vector<std::int32_t> encode(const MarkedText& text) const;

  // True only of a text over 1 MiB that surely has more tokens. Counting stops there, whereas
  // encoding takes about 0.2 s and 20 MB for each MB.
  bool overflows(std::string_view text, std::size_t context) const;

  // The same, but encode() throws ContextOverflow for a text that overflows() the context.
  Tokenizer within(std::size_t context) const;

  // An encoder's text, which stays text: "[SEP]" in it is no special token. Adds none either.
  std::vector<std::int32_t> encode_quoted(std::string_view text) const;

  // How many tokens of one text, or of a pair, fit in an input beside its special tokens.
  std::size_t room_in_input(bool pair, std::size_t max_length) const;

  // Whether make_input() cuts a text's start instead of its end.
  bool truncates_left() const;

  // From encode_quoted(), as tokenizer(first, second, truncation="longest_first", max_length=...).
  EncoderInput make_input(std::vector<std::int32_t> first,
                          std::optional<std::vector<std::int32_t>> second,
                          std::size_t max_length) const;

  // Always valid UTF-8. An id that has no token gives no text.
  std::string decode(std::span<const std::int32_t> ids, bool skip_special) const;

  // For the tokens that follow `prompt`. A SentencePiece word keeps its leading space when it
  // continues text, and loses it at the start or after a special token.
  // Of the special tokens, only the `spelled` ones give text.
  std::unique_ptr<Detokenizer> detokenizer(std::span<const std::int32_t> prompt,
                                           std::vector<std::int32_t> spelled = {}) const;

  // What the token adds within a text: perhaps a part of a character, and a special token's
  // spelling. Empty if no token has this id.
  std::string token_bytes(std::int32_t id) const;

  // The largest id plus one.
  std::size_t size() const;

  const NamedTokens& named_tokens() const;

  // Whether the family's template leaves BOS to the tokenizer.
  bool chat_needs_bos() const;

  // Jinja for the chat format of a family whose publisher has it only in code. Otherwise empty.
  const std::string& built_in_template() const;

  // The id of the token spelled exactly so in the vocabulary or among the added tokens.
  std::optional<std::int32_t> find(std::string_view token) const;

  bool is_special(std::int32_t id) const;

 private:
  void check_length(std::string_view text) const;

  struct Parts;
  std::shared_ptr<const Parts> parts_;
  std::optional<std::size_t> context_;
};

}  // namespace nybble::text
