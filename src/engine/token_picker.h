#pragma once

#include <memory>
#include <random>
#include <span>
#include <vector>

#include "engine/engine.h"
#include "engine/sampler.h"
#include "grammar/constraint.h"

namespace nybble {

// Chooses one reply's tokens, one after another: logit_bias, the repetition penalty, the presence
// and frequency penalties, the constraint if there is one, then the sampler.
class TokenPicker {
 public:
  TokenPicker(const Request& request, const EngineSpec& spec,
              std::unique_ptr<text::schema::Constraint> constraint = nullptr);

  // The event of the token that follows `history`, which then counts as part of the reply. May
  // overwrite `logits`. Allocates only for top_logprobs and a constraint.
  Event pick(std::span<float> logits, std::span<const TokenId> history, Sampler& sampler);

  // The constraint allows no more text.
  bool complete() const { return constraint_ && constraint_->complete(); }

  const SamplingRule& rule() const { return rule_; }
  const std::mt19937_64& random() const { return random_; }

 private:
  void adjust(std::span<float> logits, std::span<const TokenId> history, Sampler& sampler) const;
  TokenId draw(std::span<float> logits, Sampler& sampler);
  void count(TokenId token);

  int emitted_tokens_;
  bool logprobs_;
  int top_logprobs_;
  SamplingRule rule_;
  float presence_penalty_;
  float frequency_penalty_;
  std::vector<TokenScore> bias_;
  std::vector<TokenScore> penalties_;  // of the reply's distinct tokens, sorted by token
  std::vector<float> unadjusted_;      // the logits as they came, if logprobs need a copy
  std::mt19937_64 random_;
  std::unique_ptr<text::schema::Constraint> constraint_;
};

}  // namespace nybble
