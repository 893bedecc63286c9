// compression_bench MODEL TEXT_FILE PASSAGES KEPT...
// What compress_cache costs. Each passage of the text is a prompt of 7,680 tokens and the 512 that
// follow it. For each count of kept slots, this prints the perplexity of those 512, and how far
// their distributions are from the ones that a whole cache gives.

#include <cmath>
#include <cstddef>
#include <cstdio>
#include <exception>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/text_file.h"
#include "load/distribution.h"
#include "load/model_state.h"

namespace nybble {
namespace {

constexpr int kPrompt = 7680;
constexpr int kScored = 512;

struct Score {
  int kept = 0;
  double surprise = 0;
  double divergence = 0;
  int agreed = 0;
};

// The logits of each token after the prompt, as if the model had written them itself.
std::vector<std::vector<float>> logits_after_prompt(const Model& model,
                                                    std::span<const TokenId> passage, int kept) {
  Request request{.prompt = {passage.begin(), passage.end() - 1},
                  .max_tokens = 0,
                  .logits_from = kPrompt,
                  .compress_cache = kept};
  Stream stream = Model::State::of(model).engine->resume(std::move(request), kScored);
  std::vector<std::vector<float>> logits;
  while (auto event = stream.next()) {
    if (event->kind == Event::Kind::logits) logits.push_back(std::move(event->logits));
  }
  return logits;
}

void measure(const std::vector<std::string>& arguments) {
  // With room to spare, the prompt is computed once for all the counts.
  const Model model = Model::load(arguments[0], {.low_bit = "sym_int8",
                                                 .device = "cpu",
                                                 .context = kPrompt + kScored,
                                                 .cache_tokens = 4 * kPrompt});
  const std::vector<TokenId> text = model.tokenizer().encode(read_text_file(arguments[1]), false);
  const int passages = std::stoi(arguments[2]);
  if (passages < 1 || std::ssize(text) / passages <= kPrompt + kScored) {
    fail(ErrorKind::invalid_argument, "the text has {} tokens, which do not make {} passages",
         text.size(), passages);
  }
  std::vector<Score> scores(1);
  for (const std::string& kept : std::span(arguments).subspan(3))
    scores.push_back({std::stoi(kept)});

  for (std::size_t index = 0; std::cmp_less(index, passages); ++index) {
    const auto passage =
        std::span(text).subspan(text.size() / passages * index, kPrompt + kScored + 1);
    const auto whole = logits_after_prompt(model, passage, 0);
    for (Score& score : scores) {
      const auto logits = score.kept == 0 ? whole : logits_after_prompt(model, passage, score.kept);
      for (int row = 0; row < kScored; ++row) {
        const Distribution expected(whole[row]);
        const Distribution got(logits[row]);
        score.surprise -= got.log_probability(passage[kPrompt + row + 1]);
        score.divergence += expected.divergence(got);
        score.agreed += got.top() == expected.top() ? 1 : 0;
      }
    }
  }
  const double count = passages * kScored;
  fmt::print("{:>6} {:>11} {:>8} {:>9}\n", "kept", "perplexity", "KL", "same top");
  for (const Score& score : scores) {
    fmt::print("{:>6} {:>11.3f} {:>8.4f} {:>8.1f}%\n", score.kept > 0 ? score.kept : kPrompt,
               std::exp(score.surprise / count), score.divergence / count,
               100 * score.agreed / count);
  }
}

}  // namespace
}  // namespace nybble

int main(int count, char** arguments) {
  if (count < 5) {
    std::fputs("usage: compression_bench MODEL TEXT_FILE PASSAGES KEPT...\n", stderr);
    return 2;
  }
  try {
    nybble::measure({arguments + 1, arguments + count});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
