#include <algorithm>
#include <limits>
#include <utility>

#include "tokenizer/characters.h"
#include "tokenizer/token_model.h"

namespace nybble::text {
namespace {

constexpr double kUnknownPenalty = 10;

double lowest_score(const std::vector<double>& scores) {
  double lowest = std::numeric_limits<float>::max();
  for (const double score : scores) {
    if (score != kUnreachable) lowest = std::min(lowest, score);
  }
  return lowest;
}

// The likeliest way to cut a piece, by Viterbi's algorithm. Each character costs a look-up for each
// length that tokens have; a trie would save some of those, but take longer to build than to use.
class Unigram final : public TokenModel {
 public:
  Unigram(ModelSpec spec, const Vocabulary& vocabulary, const std::vector<bool>& special)
      : TokenModel(std::move(spec), vocabulary, special),
        lengths_(vocabulary.lengths()),
        unknown_score_(lowest_score(spec_.scores) - kUnknownPenalty) {}

  void encode(const Pieces& pieces, std::vector<std::int32_t>& ids) const override {
    std::vector<Step> steps;
    std::vector<Step> path;  // from the last token to the first
    for (const ByteRange range : pieces.ranges) {
      const TracedView piece = pieces.text.view().slice(range);
      find_best_path(piece, steps);
      for (std::size_t end = piece.size(); end > 0; end -= steps[end].length) {
        if (steps[end].id == kNoToken && !path.empty() && path.back().id == kNoToken) {
          path.back().length += steps[end].length;
        } else {
          path.push_back(steps[end]);
        }
      }
      for (std::size_t at = 0; !path.empty(); at += path.back().length, path.pop_back()) {
        if (path.back().id == kNoToken) {
          append_unknown(piece.bytes.substr(at, path.back().length), ids);
        } else {
          ids.push_back(path.back().id);
        }
      }
    }
  }

 private:
  // The last token of the best path to one byte of the piece.
  struct Step {
    double sum = 0;
    std::size_t length = 0;      // 0 until a path arrives
    std::int32_t id = kNoToken;  // or an unknown character
  };

  void find_best_path(TracedView piece, std::vector<Step>& steps) const {
    steps.assign(piece.size() + 1, {});
    for (std::size_t at = 0, next = 0; at < piece.size(); at = next) {
      next_character(piece.bytes, next);
      const auto offer = [&](std::size_t length, std::int32_t id, double token_score) {
        double sum = steps[at].sum + token_score;
        if (spec_.float_sums) sum = static_cast<float>(sum);
        Step& step = steps[at + length];
        if (step.length == 0 || sum > step.sum) step = {sum, length, id};
      };
      bool has_character = false;
      for (const std::size_t length : lengths_) {
        const std::size_t end = at + length;
        if (end > piece.size()) break;
        if (end < piece.size() && is_continuation(piece.bytes[end])) continue;
        const TracedView text = piece.slice({at, end});
        const std::int32_t id = find(text.bytes, text);
        if (score(id) == kUnreachable) continue;
        offer(length, id == spec_.unknown ? kNoToken : id, score(id));
        has_character = has_character || end == next;
      }
      if (!has_character) offer(next - at, kNoToken, unknown_score_);
    }
  }

  std::vector<std::size_t> lengths_;  // in bytes, ascending
  double unknown_score_;
};

}  // namespace

std::unique_ptr<const TokenModel> make_unigram(ModelSpec spec, const Vocabulary& vocabulary,
                                               const std::vector<bool>& special) {
  return std::make_unique<Unigram>(std::move(spec), vocabulary, special);
}

}  // namespace nybble::text
