#include "engine/generation.h"

#include <algorithm>
#include <utility>

namespace nybble {
namespace {

constexpr std::size_t kPieceBytes = 1024;  // more than any vocabulary's longest token

}  // namespace

int reply_limit(const Request& request, int context) {
  return std::min(request.max_tokens.value_or(context),
                  context - static_cast<int>(request.prompt.size()));
}

Generation::Generation(Request request, Supplement supplement, const EngineSpec& spec, int context,
                       std::shared_ptr<detail::Channel> channel)
    : supplement_(std::move(supplement)),
      max_tokens_(reply_limit(request, context)),
      picker_(request, spec),
      stop_tokens_(std::move(request.stop_tokens)),
      stop_filter_(std::move(request.stop)),
      detokenizer_(spec.detokenizer ? spec.detokenizer(request.prompt) : nullptr),
      channel_(std::move(channel)),
      guesser_(request) {
  tokens = std::move(request.prompt);
  keys.assign(tokens.begin(), tokens.end());
  prompt_length = length();
  logits_from = request.logits_from.value_or(INT_MAX);
  shares_prefix = request.reuse_prefix;
  compress_cache = request.compress_cache;
  splice_rows(std::move(request.splices), spec.embedding_width);
  if (spec.blank_filling) layout = blank_filling_layout(*spec.blank_filling, tokens);
  // The first row depends on all that it sees, so such rows are reused all together or not at all.
  if (layout.two_way > 0)
    keys.front() = key_of(std::as_bytes(std::span(keys).first(layout.two_way)));

  if (!request.ignore_eos) {
    stop_tokens_.insert(stop_tokens_.end(), spec.stop_tokens.begin(), spec.stop_tokens.end());
  }
  tokens.reserve(prompt_length + max_tokens_);
  keys.reserve(prompt_length + max_tokens_);
  piece_.reserve(kPieceBytes);
  shown_.reserve(2 * kPieceBytes);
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
  piece_.clear();
  shown_.clear();
  if (detokenizer_ && !is_stop_token) detokenizer_->push(token, piece_);
  met_stop_string_ = stop_filter_.push(piece_, shown_);
  channel_->send(std::move(event), shown_);
  if (is_stop_token || met_stop_string_) finish(FinishReason::stop);
}

void Generation::finish(FinishReason reason) {
  piece_.clear();
  shown_.clear();
  if (!met_stop_string_) {
    if (detokenizer_) detokenizer_->finish(piece_);
    if (stop_filter_.push(piece_, shown_)) reason = FinishReason::stop;
    stop_filter_.finish(shown_);
  }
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
  channel_->send({.kind = Event::Kind::finished, .summary = std::move(summary)}, shown_);
}

void Generation::fail(std::exception_ptr error) {
  if (!std::exchange(ended_, true)) channel_->fail(std::move(error));
}

}  // namespace nybble
