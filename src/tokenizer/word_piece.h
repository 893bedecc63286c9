#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "tokenizer/token_model.h"

namespace nybble::text {

// BERT's model: the longest token that fits, again and again. A word that it cannot finish is
// unknown as a whole.
class WordPiece final : public TokenModel {
 public:
  WordPiece(ModelSpec spec, const Vocabulary& vocabulary, const std::vector<bool>& special);

  void encode(const Pieces& pieces, std::vector<std::int32_t>& ids) const override;

 private:
  // False if the word is unknown, and then `ids` may have gained some.
  bool append_word(TracedView word, std::vector<std::int32_t>& ids) const;

  std::vector<std::size_t> lengths_;  // in bytes, ascending
};

}  // namespace nybble::text
