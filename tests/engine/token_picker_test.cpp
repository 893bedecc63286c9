#include "engine/token_picker.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/request_check.h"

namespace nybble {
namespace {

constexpr int kPickerTokens = 150;
const EngineSpec kPickerSpec{.logits_width = kPickerTokens,
                             .embedding_rows = kPickerTokens,
                             .emitted_tokens = kPickerTokens};

TEST(TokenPicker, FollowsOpenAisFormulaAndReportsUnadjustedLogprobs) {
  const Request request{.prompt = {3, 3, 7},
                        .sampling = {.presence_penalty = 0.7F, .frequency_penalty = -0.2F},
                        .logprobs = true,
                        .logit_bias = {{5, 1.5F}, {9, -100}},
                        .top_logprobs = 4};
  TokenPicker picker(request, kPickerSpec);
  Sampler sampler(kPickerTokens);
  std::mt19937 random(1);
  std::vector<TokenId> history = request.prompt;
  std::vector<int> counts(kPickerTokens);  // the prompt's tokens do not count
  for (int step = 0; step < 300; ++step) {
    std::vector<float> logits(kPickerTokens);
    for (float& logit : logits) logit = std::normal_distribution<float>(0, 2)(random);
    const std::vector<float> raw = logits;
    std::vector<double> expected(raw.begin(), raw.end());
    expected[5] += 1.5;
    expected[9] -= 100;
    double total = 0;
    for (int token = 0; token < kPickerTokens; ++token) {
      expected[token] -= counts[token] * -0.2 + (counts[token] > 0 ? 0.7 : 0);
      total += std::exp(raw[token]);
    }
    const Event event = picker.pick(logits, history, sampler);
    ASSERT_EQ(event.token, std::ranges::max_element(expected) - expected.begin());
    EXPECT_NEAR(event.logprob, raw[event.token] - std::log(total), 1e-4);

    std::vector<TokenId> order(kPickerTokens);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, std::greater(), [&](TokenId token) { return raw[token]; });
    ASSERT_EQ(event.top_logprobs.size(), 4);
    for (int rank = 0; rank < 4; ++rank) {
      EXPECT_EQ(event.top_logprobs[rank].token, order[rank]);
      EXPECT_NEAR(event.top_logprobs[rank].value, raw[order[rank]] - std::log(total), 1e-4);
    }
    ++counts[event.token];
    history.push_back(event.token);
  }
}

TEST(TokenPicker, ItsSettingsAreRefusedByName) {
  const auto refuses = [](Request request, const char* words) {
    request.prompt = {1};
    EXPECT_THAT([&] { check_request(request, kPickerSpec, 8); },
                ::testing::ThrowsMessage<Error>(::testing::HasSubstr(words)));
  };
  refuses({.sampling = {.presence_penalty = 2.5F}}, "presence_penalty");
  refuses({.sampling = {.frequency_penalty = NAN}}, "frequency_penalty");
  refuses({.logit_bias = {{kPickerTokens, 1}}}, "logit_bias has token id 150");
  refuses({.logit_bias = {{1, 101}}}, "logit_bias is 101");
  refuses({.logit_bias = {{1, 1}, {1, 2}}}, "twice");
  refuses({.logprobs = true, .top_logprobs = 101}, "top_logprobs is 101");
  refuses({.top_logprobs = 1}, "needs logprobs");
}

}  // namespace
}  // namespace nybble
