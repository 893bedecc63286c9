#include "engine/sampler.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/request_check.h"
#include "nybble/error.h"
#include "support/random_graph.h"

namespace nybble::testing {
namespace {

// The definition, by sorting.
std::vector<double> probabilities(const std::vector<float>& logits, const SamplingRule& rule) {
  std::vector<int> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](int token) { return logits[token]; });
  if (rule.top_k > 0 && rule.top_k < std::ssize(order)) order.resize(rule.top_k);
  const auto weight = [&](int token) {
    return std::exp((logits[token] - logits[order[0]]) / rule.temperature);
  };
  double total = 0;
  for (const int token : order) total += weight(token);
  std::vector<double> result(logits.size());
  double kept = 0;
  for (const int token : order) {
    if (kept > 0 && (kept >= rule.top_p * total || weight(token) < rule.min_p)) break;
    kept += result[token] = weight(token);
  }
  for (double& p : result) p /= kept;
  return result;
}

TEST(Sampler, DrawsFromTheDefinedDistribution) {
  constexpr int kDraws = 8000;
  const std::vector<float> logits = RandomSource(1).floats(333, 2);
  Sampler sampler(333);
  std::mt19937_64 random(2);
  for (const SamplingRule rule :
       {SamplingRule{1}, SamplingRule{0.5F, 4}, SamplingRule{2, 40}, SamplingRule{1, 0, 0.6F},
        SamplingRule{1, 0, 0}, SamplingRule{1.5F, 0, 1, 0.1F}, SamplingRule{1.3F, 50, 0.8F, 0.05F},
        SamplingRule{1e-30F, 9999}}) {
    std::vector<int> counts(logits.size());
    std::vector<float> copy = logits;
    for (int draw = 0; draw < kDraws; ++draw) ++counts[sampler.pick(copy, rule, {}, random)];
    const std::vector<double> expected = probabilities(logits, rule);
    for (std::size_t token = 0; token < logits.size(); ++token) {
      const double mean = expected[token] * kDraws;
      ASSERT_NEAR(counts[token], mean, mean == 0 ? 0 : 4.5 * std::sqrt(mean) + 2) << token;
    }
  }
}

TEST(Sampler, GreedyTakesTheFirstOfTheLargest) {
  RandomSource source(3);
  std::mt19937_64 random(0);
  for (const int size : {1, 63, 64, 65, 1000}) {
    std::vector<float> logits = source.floats(size);
    for (float& logit : logits) logit = std::round(logit);
    EXPECT_EQ(Sampler(size).pick(logits, {}, {}, random),
              std::ranges::max_element(logits) - logits.begin());
  }
}

TEST(Sampler, PenalizesEachSeenTokenOnce) {
  std::vector<float> logits = {4, -1, 3};
  std::mt19937_64 random(0);
  const std::vector<TokenId> history = {0, 1, 0, 7};
  EXPECT_EQ(Sampler(3).pick(logits, {.repetition_penalty = 2}, history, random), 2);
  EXPECT_EQ(logits, (std::vector<float>{2, -2, 3}));
}

TEST(Sampler, PenalizesOnlyTheLatestTokensOfAWindow) {
  std::vector<float> logits = {4, -1, 3};
  const std::vector<TokenId> history = {0, 1, 2};
  Sampler(3).penalize(logits, history, {.repetition_penalty = 2, .repetition_window = 2});
  EXPECT_EQ(logits, (std::vector<float>{4, -2, 1.5F}));
}

TEST(Sampler, SparesTheQuotableTokensAndWhatContinuesAQuotation) {
  Sampler sampler(4);
  const std::vector<TokenId> history = {0, 1, 2, /* the reply: */ 2, 3, 1};
  std::vector<float> logits = {4, 4, 4, 4};
  sampler.penalize(logits, history, {.repetition_penalty = 2, .quotable_tokens = 3});
  EXPECT_EQ(logits, (std::vector<float>{4, 2, 4, 2}));
  sampler.penalize(logits, history, {.repetition_penalty = 2});
  EXPECT_EQ(logits, (std::vector<float>{2, 1, 2, 1}));
}

TEST(Sampler, RefusesLogitsThatAreNotFinite) {
  std::vector<float> logits(70, std::nanf(""));
  std::mt19937_64 random(0);
  EXPECT_THROW(Sampler(70).pick(logits, {}, {}, random), Error);
}

TEST(Sampler, NarrowingTheChoiceOnAGreedyModelSamples) {
  EXPECT_EQ(resolve_sampling({.top_k = 5}, {.temperature = 0}).temperature, 1);
  EXPECT_EQ(resolve_sampling({.top_k = 5}, {.temperature = 0.5F}).temperature, 0.5F);
  EXPECT_EQ(resolve_sampling({.temperature = 0, .top_k = 5}, {}).temperature, 0);
}

}  // namespace
}  // namespace nybble::testing
