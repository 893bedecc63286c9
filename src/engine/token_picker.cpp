#include "engine/token_picker.h"

#include <algorithm>

#include "engine/request_check.h"

namespace nybble {

TokenPicker::TokenPicker(const Request& request, const EngineSpec& spec)
    : emitted_tokens_(spec.emitted_tokens),
      logprobs_(request.logprobs),
      top_logprobs_(request.top_logprobs),
      rule_(resolve_sampling(request.sampling, spec.sampling)),
      presence_penalty_(request.sampling.presence_penalty.value_or(0)),
      frequency_penalty_(request.sampling.frequency_penalty.value_or(0)),
      bias_(request.logit_bias),
      random_(request.sampling.seed ? *request.sampling.seed : draw_seed()) {
  const bool counts = presence_penalty_ != 0 || frequency_penalty_ != 0;
  if (counts) {
    penalties_.reserve(std::min(emitted_tokens_, request.max_tokens.value_or(emitted_tokens_)));
  }
  if (logprobs_ && (counts || rule_.repetition_penalty != 1 || !bias_.empty())) {
    unadjusted_.resize(spec.logits_width);
  }
}

Event TokenPicker::pick(std::span<float> logits, std::span<const TokenId> history,
                        Sampler& sampler) {
  std::copy_n(logits.begin(), unadjusted_.size(), unadjusted_.begin());
  adjust(logits, history, sampler);
  // With no history, the sampler does not apply the repetition penalty again.
  Event event{.token = sampler.pick(logits.first(emitted_tokens_), rule_, {}, random_)};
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
  if (rule_.repetition_penalty != 1) sampler.penalize(logits, history, rule_.repetition_penalty);
  for (const auto& [token, penalty] : penalties_) logits[token] -= penalty;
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
