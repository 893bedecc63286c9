#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "tokenizer/token_model.h"

namespace nybble::text {

// The likeliest way to cut a piece, by Viterbi's algorithm. Each character costs a look-up for each
// length that tokens have; a trie would save some of those, but take longer to build than to use.
class Unigram final : public TokenModel {
 public:
  Unigram(ModelSpec spec, const Vocabulary& vocabulary, const std::vector<bool>& special);

  void encode(const Pieces& pieces, std::vector<std::int32_t>& ids) const override;

 private:
  struct Step;

  void find_best_path(TracedView piece, std::vector<Step>& steps) const;

  std::vector<std::size_t> lengths_;  // in bytes, ascending
  double unknown_score_;
};

}  // namespace nybble::text
