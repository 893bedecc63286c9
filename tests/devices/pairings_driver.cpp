// pairings_driver MODEL LOW_BIT PREFILL DECODE [PREFILL DECODE]... < at least 900 token ids
// Holds the same conversations on each pairing, and has the device `reference` score whatever
// tokens that gave. Prints one line of JSON for each request.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <exception>
#include <iostream>
#include <iterator>
#include <numeric>
#include <span>

#include "nybble/model.h"

namespace nybble {
namespace {

constexpr int kContext = 1024;
constexpr int kNewTokens = 4;
constexpr int kShortPrompt = 19;
constexpr int kChunk = 256;
constexpr int kLongPrompt = 3 * kChunk + 7;
constexpr int kShortTurn = 9;
constexpr int kLongTurn = 70;

using Tokens = std::vector<TokenId>;

struct Answer {
  Tokens tokens;  // the prompt, then the reply
  std::vector<std::vector<float>> logits;
  Summary summary;
};

Answer ask(const Model& model, const Tokens& prompt, int logits_from, int new_tokens, bool reuse) {
  Stream stream = model.submit({.prompt = prompt,
                                .max_tokens = new_tokens,
                                .sampling = {.temperature = 0, .repetition_penalty = 1},
                                .ignore_eos = true,
                                .reuse_prefix = reuse,
                                .logits_from = logits_from});
  Answer answer{prompt};
  while (std::optional<Event> event = stream.next()) {
    if (event->kind == Event::Kind::token) answer.tokens.push_back(event->token);
    if (event->kind == Event::Kind::logits) answer.logits.push_back(std::move(event->logits));
    if (event->kind == Event::Kind::finished) answer.summary = event->summary;
  }
  return answer;
}

// The root mean square of the differences, over the standard deviation of `expected`.
double relative_error(const std::vector<float>& actual, const std::vector<float>& expected) {
  const double mean =
      std::accumulate(expected.begin(), expected.end(), 0.0) / static_cast<double>(expected.size());
  double error = 0;
  double spread = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(actual.at(i) - expected[i], 2);
    spread += std::pow(expected[i] - mean, 2);
  }
  return std::sqrt(error / spread);
}

void converse(const Model& model, const Model& reference, std::span<const TokenId> text) {
  const auto turn = [&](const char* name, Tokens prompt, int first, int count, bool reuse) {
    const std::span<const TokenId> words = text.subspan(first, count);
    prompt.insert(prompt.end(), words.begin(), words.end());
    const int last = static_cast<int>(prompt.size()) - 1;
    const Answer answer = ask(model, prompt, last, kNewTokens, reuse);
    const Answer expected =
        ask(reference, {answer.tokens.begin(), answer.tokens.end() - 1}, last, 0, true);
    std::string errors;
    for (int row = 0; row < kNewTokens; ++row) {
      errors += fmt::format("{}\"{}\"", row == 0 ? "" : ",",
                            relative_error(answer.logits.at(row), expected.logits.at(row)));
    }
    const Summary& summary = answer.summary;
    fmt::print(R"({{"asked": ["{}", "{}"], "request": "{}", "ran": ["{}", "{}"], "cached": {}, )"
               R"("handover_seconds": {}, "errors": [{}]}})"
               "\n",
               model.info().prefill_device, model.info().decode_device, name,
               summary.prefill_device, summary.decode_device, summary.cached_tokens,
               summary.handover_seconds, errors);
    return answer.tokens;
  };
  turn("short", {}, 0, kShortPrompt, false);
  turn("chunk", {}, 0, kChunk, false);
  Tokens chat = turn("chunks", {}, 0, kLongPrompt, true);
  chat = turn("short turn", chat, kLongPrompt, kShortTurn, true);
  turn("long turn", chat, kLongPrompt + kShortTurn, kLongTurn, true);
}

}  // namespace
}  // namespace nybble

int main(int count, char** words) try {
  using namespace nybble;
  const Tokens text(std::istream_iterator<TokenId>(std::cin), {});
  if (count < 5 || count % 2 == 0 || text.size() < kLongPrompt + kShortTurn + kLongTurn) return 2;
  const Model reference = Model::load(words[1], {.low_bit = words[2],
                                                 .device = "reference",
                                                 .context = kContext,
                                                 .cache_tokens = 3 * kContext});
  for (int word = 3; word < count; word += 2) {
    converse(Model::load(words[1], {.low_bit = words[2],
                                    .prefill_device = words[word],
                                    .decode_device = words[word + 1],
                                    .context = kContext}),
             reference, text);
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
