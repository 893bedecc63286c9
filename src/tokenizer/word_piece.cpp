#include <algorithm>
#include <string>
#include <utility>

#include "tokenizer/characters.h"
#include "tokenizer/token_model.h"

namespace nybble::text {
namespace {

// BERT's model: the longest token that fits, again and again. A word that it cannot finish is
// unknown as a whole.
class WordPiece final : public TokenModel {
 public:
  WordPiece(ModelSpec spec, const Vocabulary& vocabulary, const std::vector<bool>& special)
      : TokenModel(std::move(spec), vocabulary, special), lengths_(vocabulary.lengths()) {}

  void encode(const Pieces& pieces, std::vector<std::int32_t>& ids) const override {
    for (const ByteRange range : pieces.ranges) {
      const TracedView word = pieces.text.view().slice(range);
      const std::size_t before = ids.size();
      if (append_word(word, ids)) continue;
      ids.resize(before);
      append_unknown(word.bytes, ids);
    }
  }

 private:
  // False if the word is unknown, and then `ids` may have gained some.
  bool append_word(TracedView word, std::vector<std::int32_t>& ids) const {
    if (count_characters(word.bytes) > spec_.longest_word) return false;
    std::string spelling;
    for (std::size_t at = 0; at < word.size();) {
      const std::string_view prefix = at == 0 ? std::string_view() : spec_.continuation;
      std::int32_t id = kNoToken;
      std::size_t end = at;
      auto length = std::ranges::upper_bound(lengths_, prefix.size() + word.size() - at);
      while (id == kNoToken) {
        if (length == lengths_.begin() || *--length <= prefix.size()) return false;
        end = at + *length - prefix.size();
        const TracedView text = word.slice({at, end});
        id = find(spelling.assign(prefix).append(text.bytes), text);
      }
      ids.push_back(id);
      at = end;
    }
    return true;
  }

  std::vector<std::size_t> lengths_;  // in bytes, ascending
};

}  // namespace

std::unique_ptr<const TokenModel> make_word_piece(ModelSpec spec, const Vocabulary& vocabulary,
                                                  const std::vector<bool>& special) {
  return std::make_unique<WordPiece>(std::move(spec), vocabulary, special);
}

}  // namespace nybble::text
