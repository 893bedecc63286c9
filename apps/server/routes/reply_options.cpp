#include "server/routes/reply_options.h"

#include <algorithm>
#include <random>
#include <span>

#include "base/base64.h"
#include "base/error.h"
#include "nybble/overflow.h"

namespace nybble::server {
namespace {

Json scored_token_json(TokenScore score, const Tokenizer& tokenizer) {
  const std::string bytes = tokenizer.token_bytes(score.token);
  return {{"token", bytes},
          {"logprob", finite_logprob(score.value)},
          {"bytes", std::vector<unsigned char>(bytes.begin(), bytes.end())}};
}

}  // namespace

void read_logprob_options(const Fields& body, Request& request) {
  request.logprobs = body.flag("logprobs").value_or(false);
  request.top_logprobs = body.whole("top_logprobs", 0, kMaxTopLogprobs).value_or(0);
  if (request.top_logprobs > 0 && !request.logprobs) {
    body.reject("logprobs", "true if there is top_logprobs");
  }
}

void check_prompt(const Request& request, const Offer& offer, const std::string& field) {
  if (request.prompt.empty()) throw Refusal(400, field + " is empty", field, "invalid_value");
  if (std::ssize(request.prompt) <= offer.info().context) return;
  throw too_long(
      fmt::format("the prompt has {} tokens, but this model's maximum context length is {}; "
                  "shorten it{}",
                  request.prompt.size(), offer.info().context,
                  field == "messages" ? ", or set drop_old_turns" : ""),
      field);
}

Refusal too_long(const std::string& message, const std::string& field) {
  return {400, message, field, "context_length_exceeded"};
}

std::vector<TokenId> encode_prompt(const Model& model, std::string_view text,
                                   bool add_special) try {
  return model.prompt_tokenizer().encode(text, add_special);
} catch (const ContextOverflow& overflow) {
  throw too_long(overflow.what(), "prompt");
}

Image read_image(std::string_view base64, const Offer& offer, const Fields& owner,
                 std::string_view name) {
  if (!offer.sees) owner.refuse(name, offer.name + " reads only text");
  std::string digits(base64);
  std::erase_if(digits, [](char c) { return c == '\n' || c == '\r'; });  // as `base64` wraps them
  const std::optional<std::string> file = decode_base64(digits);
  if (!file) owner.reject(name, "an image in base64; the server opens no URL and no file");
  try {
    return Image::from_bytes(std::as_bytes(std::span(*file)), owner.path_of(name));
  } catch (const Error& error) {
    throw Refusal(400, error.what(), owner.path_of(name), "invalid_image");
  }
}

float finite_logprob(float logprob) { return std::max(logprob, -9999.0F); }

Json logprobs_json(const Piece& piece, const Tokenizer& tokenizer) {
  Json list = Json::array();
  for (const ScoredToken& scored : piece.scores) {
    Json likeliest = Json::array();
    for (const TokenScore score : scored.likeliest) {
      likeliest.push_back(scored_token_json(score, tokenizer));
    }
    list.push_back(scored_token_json(scored.chosen, tokenizer));
    list.back()["top_logprobs"] = std::move(likeliest);
  }
  return list;
}

Json summary_json(const Summary& summary, int dropped_messages) {
  const double decoding = summary.total_seconds - summary.first_token_seconds;
  const bool decoded = summary.output_tokens > 1 && decoding > 0;
  return {{"prefill_device", summary.prefill_device},
          {"decode_device",
           summary.decode_device.empty() ? summary.prefill_device : summary.decode_device},
          {"prompt_tokens", summary.prompt_tokens},
          {"cached_tokens", summary.cached_tokens},
          {"output_tokens", summary.output_tokens},
          {"first_token_seconds", summary.first_token_seconds},
          {"total_seconds", summary.total_seconds},
          {"tokens_per_second", decoded ? Json((summary.output_tokens - 1) / decoding) : Json()},
          {"drafted_tokens", summary.drafted_tokens},
          {"accepted_tokens", summary.accepted_tokens},
          {"dropped_messages", dropped_messages}};
}

std::string random_letters(int count) {
  constexpr std::string_view kLetters =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
  std::random_device random;
  std::mt19937_64 generator(std::uint64_t{random()} << 32 | random());
  std::string letters;
  while (std::ssize(letters) < count) letters += kLetters[generator() % kLetters.size()];
  return letters;
}

}  // namespace nybble::server
