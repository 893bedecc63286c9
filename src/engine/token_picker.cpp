#include "engine/token_picker.h"

#include <algorithm>
#include <utility>

#include "engine/request_check.h"

namespace nybble {

TokenPicker::TokenPicker(const Request& request, const EngineSpec& spec,
                         std::unique_ptr<text::schema::Constraint> constraint)
    : emitted_tokens_(spec.emitted_tokens),
      logprobs_(request.logprobs),
      top_logprobs_(request.top_logprobs),
      rule_(sampling_rule(request, spec)),
      presence_penalty_(request.sampling.presence_penalty.value_or(0)),
      frequency_penalty_(request.sampling.frequency_penalty.value_or(0)),
      bias_(request.logit_bias),
      random_(request.sampling.seed ? *request.sampling.seed : draw_seed()),
      constraint_(std::move(constraint)) {
  const bool counts = presence_penalty_ != 0 || frequency_penalty_ != 0;
  if (counts) {
    penalties_.reserve(std::min(emitted_tokens_, request.max_tokens.value_or(emitted_tokens_)));
  }
  if (logprobs_ && (counts || constraint_ || rule_.repetition_penalty != 1 || !bias_.empty())) {
    unadjusted_.resize(spec.logits_width);
  }
}

Event TokenPicker::pick(std::span<float> logits, std::span<const TokenId> history,
                        Sampler& sampler) {
  std::copy_n(logits.begin(), unadjusted_.size(), unadjusted_.begin());
  adjust(logits, history, sampler);
  Event event{.token = draw(logits.first(emitted_tokens_), sampler)};
  if (constraint_) constraint_->advance(event.token);
  count(event.token);
  if (!logprobs_) return event;

  const std::span<const float> raw = unadjusted_.empty() ? logits : unadjusted_;
  const float normalizer = sampler.log_normalizer(raw);
  event.logprob = raw[event.token] - normalizer;
  if (top_logprobs_ > 0) {
    event.top_logprobs = sampler.likeliest(raw.first(emitted_tokens_), top_logprobs_);
    for (TokenScore& score : event.top_logprobs) score.value -= normalizer;
  }
  return event;
}

void TokenPicker::adjust(std::span<float> logits, std::span<const TokenId> history,
                         Sampler& sampler) const {
  for (const auto& [token, bias] : bias_) logits[token] += bias;
  sampler.penalize(logits, history, rule_);
  for (const auto& [token, penalty] : penalties_) logits[token] -= penalty;
}

TokenId TokenPicker::draw(std::span<float> logits, Sampler& sampler) {
  // With no history, the sampler does not apply the repetition penalty again.
  const auto sample = [&] { return sampler.pick(logits, rule_, {}, random_); };
  if (!constraint_) return sample();
  // Keeping an allowed first draw spares the mask, and gives the same distribution unless the rule
  // cuts off a tail: the cut must be made among the allowed tokens.
  const bool greedy = rule_.temperature == 0 || rule_.top_k == 1;
  if (greedy || (rule_.top_k == 0 && rule_.top_p == 1 && rule_.min_p == 0)) {
    if (const TokenId token = sample(); constraint_->allows(token)) return token;
  }
  constraint_->mask(logits);
  return sample();
}

void TokenPicker::count(TokenId token) {
  if (presence_penalty_ == 0 && frequency_penalty_ == 0) return;
  auto place = std::ranges::lower_bound(penalties_, token, {}, &TokenScore::token);
  if (place == penalties_.end() || place->token != token) {
    place = penalties_.insert(place, {token, presence_penalty_});
  }
  place->value += frequency_penalty_;
}

}  // namespace nybble
