#include "engine/placement/trial_sequence.h"

#include <algorithm>
#include <numeric>

#include "base/checked.h"

namespace nybble::placement {
namespace {

// Low ids are the common tokens of most vocabularies. High ones may never have been trained.
constexpr int kCommonTokens = 4000;
constexpr int kStride = 1237;

}  // namespace

TrialSequence::TrialSequence(const Graph& graph, int prompt_length, int length)
    : prompt_length_(prompt_length), logits_width_(graph.output_width()), counting_(length) {
  std::iota(counting_.begin(), counting_.end(), 0);
  const int choices = std::min(graph.token_table().rows(), kCommonTokens);
  for (int index = 1; index <= length; ++index) tokens_.push_back(index * kStride % choices);
}

std::span<const float> TrialSequence::run(Executor& executor, int first, int rows, int picked) {
  const std::span<const std::int32_t> counting = counting_;
  const BatchSequence sequence{.rows = rows,
                               .cached = first,
                               .prompt_length = prompt_length_,
                               .pages = {counting.first(divide_up(first + rows, kPageTokens))}};
  logits_.assign(static_cast<std::size_t>(picked) * logits_width_, 0);
  executor.run({.tokens = std::span(tokens_).subspan(first, rows),
                .positions = counting.subspan(first, rows),
                .sequences = {&sequence, 1},
                .picked = counting.subspan(rows - picked, picked)},
               logits_);
  return logits_;
}

std::vector<Slice> TrialSequence::slices(int slots) {
  std::vector<Slice> all;
  for (int first = 0; first < slots; first += kPageTokens) {
    all.push_back({.page = first / kPageTokens, .count = std::min(kPageTokens, slots - first)});
  }
  return all;
}

}  // namespace nybble::placement
