#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "tokenizer/characters.h"
#include "tokenizer/token_model.h"

namespace nybble::text {

// Byte-pair encoding by listed merges or by scores, in O(n log n) time for a piece of n characters.
class Bpe final : public TokenModel {
 public:
  Bpe(ModelSpec spec, const Vocabulary& vocabulary, const std::vector<bool>& special);

  void encode(const Pieces& pieces, std::vector<std::int32_t>& ids) const override;

 private:
  struct Rule {
    std::int32_t left = kNoToken;  // or an empty slot
    std::int32_t right = kNoToken;
    std::int32_t merged = kNoToken;
    std::uint32_t rank = 0;
  };
  struct Symbol;
  struct Candidate;

  bool is_scored() const { return spec_.kind == ModelKind::scored_bpe; }
  std::size_t slot_of(std::int32_t left, std::int32_t right) const;
  Candidate candidate(TracedView piece, const std::vector<Symbol>& symbols, std::uint32_t at) const;
  void spell_out(TracedView piece, std::vector<Symbol>& symbols) const;
  void merge(TracedView piece, std::vector<Symbol>& symbols, std::vector<Candidate>& heap) const;
  void append(TracedView piece, const std::vector<Symbol>& symbols,
              std::vector<std::int32_t>& ids) const;

  std::vector<Rule> rules_;  // a hash table: a power of two, at most 2/3 full
  std::array<std::int32_t, kByteAlphabetEnd> character_ids_{};
};

}  // namespace nybble::text
