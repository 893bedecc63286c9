#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "tokenizer/pre_tokenizer.h"
#include "tokenizer/tokenizer_spec.h"

namespace nybble::text {

// Cuts each piece of text into tokens. Quoted characters never become part of a special token.
class TokenModel {
 public:
  // `vocabulary` and `special`, which has a flag for each of its ids, must outlive this.
  TokenModel(ModelSpec spec, const Vocabulary& vocabulary, const std::vector<bool>& special);
  TokenModel(const TokenModel&) = delete;
  TokenModel& operator=(const TokenModel&) = delete;
  virtual ~TokenModel() = default;

  // Appends the pieces' ids.
  virtual void encode(const Pieces& pieces, std::vector<std::int32_t>& ids) const = 0;

 protected:
  bool is_forbidden(std::int32_t id, bool quoted) const {
    return quoted && special_[static_cast<std::size_t>(id)];
  }

  // The token that `text` may become, or kNoToken. `spelling` is the text's, with any prefix.
  std::int32_t find(std::string_view spelling, TracedView text) const;

  double score(std::int32_t id) const {
    const auto index = static_cast<std::size_t>(id);
    return index < spec_.scores.size() ? spec_.scores[index] : kUnreachable;
  }

  bool has_bytes(std::string_view text) const;

  // For text that has no token: its bytes' tokens, or else the unknown token, or else nothing.
  void append_unknown(std::string_view text, std::vector<std::int32_t>& ids) const;

  ModelSpec spec_;
  const Vocabulary& vocabulary_;
  std::array<std::int32_t, 256> byte_ids_{};  // kNoToken without byte fallback

 private:
  const std::vector<bool>& special_;
};

std::unique_ptr<const TokenModel> make_bpe(ModelSpec spec, const Vocabulary& vocabulary,
                                           const std::vector<bool>& special);
std::unique_ptr<const TokenModel> make_unigram(ModelSpec spec, const Vocabulary& vocabulary,
                                               const std::vector<bool>& special);
std::unique_ptr<const TokenModel> make_word_piece(ModelSpec spec, const Vocabulary& vocabulary,
                                                  const std::vector<bool>& special);

}  // namespace nybble::text
