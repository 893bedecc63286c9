#include "engine/generation.h"

#include <algorithm>
#include <utility>

#include "engine/request_check.h"

namespace nybble {

int reply_limit(const Request& request, int context) {
  return std::min(request.max_tokens.value_or(context),
                  context - static_cast<int>(request.prompt.size()));
}

Generation::Generation(Request request, Supplement supplement, const EngineSpec& spec, int context,
                       std::shared_ptr<detail::Channel> channel)
    : supplement_(std::move(supplement)),
      max_tokens_(reply_limit(request, context)),
      plan_(plan_reply(request, spec)),
      picker_(request, spec, std::move(plan_.constraint)),
      text_(std::move(plan_.detokenizer), std::move(plan_.splitter), std::move(request.stop)),
      stop_tokens_(stop_tokens_of(request, spec)),
      channel_(std::move(channel)),
      guesser_(request) {
  tokens = std::move(request.prompt);
  keys.assign(tokens.begin(), tokens.end());
  prompt_length = length();
  logits_from = request.logits_from.value_or(INT_MAX);
  shares_prefix = request.reuse_prefix;
  scope = scope_of(request.cache_scope);
  compress_cache = request.compress_cache;
  extra_choice = request.extra_choice;
  splice_rows(std::move(request.splices), spec.embedding_width);
  if (spec.blank_filling) layout = blank_filling_layout(*spec.blank_filling, tokens);
  // The first row depends on all that it sees, so such rows are reused all together or not at all.
  if (layout.two_way > 0)
    keys.front() = key_of(std::as_bytes(std::span(keys).first(layout.two_way)));

  tokens.reserve(prompt_length + max_tokens_);
  keys.reserve(prompt_length + max_tokens_);
}

void Generation::splice_rows(std::vector<Splice> splices, int width) {
  layout = picture_layout(supplement_.rows);
  for (Splice& splice : splices) {
    const auto rows = std::make_shared<KeyedRows>(std::move(splice.rows), width);
    supplement_.rows.push_back(
        {.first = splice.first, .count = static_cast<int>(rows->keys.size()), .rows = rows});
  }
  if (!supplement_.rows.empty()) spliced.resize(prompt_length);
  for (const PlacedRows& placed : supplement_.rows) {
    for (std::size_t row = 0; std::cmp_less(row, placed.count); ++row) {
      spliced[placed.first + row] = &placed.rows->values[row * width];
      keys[placed.first + row] = placed.rows->keys[row];
    }
  }
}

void Generation::accept(int position, std::span<float> logits, Sampler& sampler) {
  if (position >= logits_from) {
    channel_->send({.kind = Event::Kind::logits,
                    .position = position,
                    .logits = {logits.begin(), logits.end()}});
    logits_from = position + 1;  // a row that is computed again is not sent again
  }
  if (position < length() - 1) return;
  if (length() == prompt_length) first_token_seconds_ = channel_->seconds();
  if (max_tokens_ > 0) emit_token(logits, sampler);
  if (!ended_ && length() - prompt_length == max_tokens_) finish(FinishReason::length);
}

void Generation::emit_token(std::span<float> logits, Sampler& sampler) {
  Event event = picker_.pick(logits, tokens, sampler);
  const TokenId token = event.token;
  tokens.push_back(token);
  keys.push_back(token);

  const bool is_stop_token = std::ranges::find(stop_tokens_, token) != stop_tokens_.end();
  const std::string_view text = is_stop_token ? std::string_view() : text_.push(event);
  channel_->send(std::move(event), text);
  if (is_stop_token || text_.stopped() || picker_.complete()) finish(FinishReason::stop);
}

void Generation::finish(FinishReason reason) {
  Event event{.kind = Event::Kind::finished};
  const std::string_view text = text_.finish(event);
  if (text_.stopped()) reason = FinishReason::stop;
  if (reason == FinishReason::stop && text_.has_calls()) reason = FinishReason::tool_calls;
  ended_ = true;
  Summary summary{.reason = reason,
                  .prompt_tokens = prompt_length,
                  .cached_tokens = reused,
                  .output_tokens = length() - prompt_length,
                  .first_token_seconds = first_token_seconds_,
                  .total_seconds = channel_->seconds(),
                  .encoded_images = supplement_.encoded_images,
                  .image_seconds = supplement_.image_seconds,
                  .drafted_tokens = drafted + static_cast<int>(guesses.tokens.size()),
                  .accepted_tokens = accepted + guesses.right(tokens)};
  work_log_.describe(summary);
  event.summary = std::move(summary);
  channel_->send(std::move(event), text);
}

void Generation::fail(std::exception_ptr error) {
  if (!std::exchange(ended_, true)) channel_->fail(std::move(error));
}

}  // namespace nybble
