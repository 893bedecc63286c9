#include "server/routes/reply_options.h"

#include <algorithm>
#include <charconv>
#include <random>
#include <span>

#include "base/base64.h"
#include "base/error.h"
#include "nybble/overflow.h"
#include "server/routes/foreign_fields.h"

namespace nybble::server {
namespace {

constexpr int kUsualRepeatWindow = 64;       // of Ollama and llama.cpp
constexpr std::size_t kMaxSaltBytes = 1024;  // as vLLM's

template <typename Value, typename Given>
void set_if_given(Value& value, const std::optional<Given>& given) {
  if (given) value = *given;
}

template <typename Value>
void set_if_given(std::optional<Value>& value, const std::optional<Value>& given) {
  if (given) value = given;
}

void read_length(const Fields& fields, Request& request) {
  for (const char* name : {"n_predict", "num_predict"}) {
    // -1 is no limit, and -2 the context's.
    if (const int most = fields.whole(name, -2).value_or(-1); most >= 0) request.max_tokens = most;
  }
  for (const char* name :
       {"max_new_tokens", "max_output_tokens", "max_tokens", "max_completion_tokens"}) {
    set_if_given(request.max_tokens, fields.whole(name, 0));
  }
}

void read_penalties(const Fields& fields, const Sampling& defaults, Sampling& sampling) {
  set_if_given(sampling.presence_penalty, fields.number("presence_penalty", -2, 2));
  set_if_given(sampling.frequency_penalty, fields.number("frequency_penalty", -2, 2));
  if (const auto penalty = fields.number("repeat_penalty", 0.01, 10)) {
    sampling.repetition_penalty = penalty;
    // The servers that use this name have a window, unless they are told otherwise.
    if (!sampling.repetition_window && !defaults.repetition_window) {
      sampling.repetition_window = kUsualRepeatWindow;
    }
  }
  set_if_given(sampling.repetition_penalty, fields.number("repetition_penalty", 0.01, 10));
  set_if_given(sampling.repetition_window, fields.whole("repetition_window", 0));
  // Here -1 is the whole text, and 0 is none of it.
  if (const auto window = fields.whole("repeat_last_n", -1)) {
    sampling.repetition_window = std::max(*window, 0);
    if (*window == 0) sampling.repetition_penalty = 1.0F;
  }
}

void read_sampling(const Fields& fields, Sampling& sampling) {
  set_if_given(sampling.temperature, fields.number("temperature", 0, 2));
  if (fields.flag("do_sample") == false) sampling.temperature = 0.0F;
  set_if_given(sampling.top_p, fields.number("top_p", 0, 1));
  set_if_given(sampling.min_p, fields.number("min_p", 0, 1));
  // vLLM's clients say -1 for all.
  if (const auto top_k = fields.whole("top_k", -1)) sampling.top_k = std::max(*top_k, 0);
  for (const char* name : {"random_seed", "seed"}) set_if_given(sampling.seed, fields.bits(name));
  // Those of Ollama and llama.cpp say -1 for any. An unset seed would take the server's own.
  if (sampling.seed == ~std::uint64_t{0}) sampling.seed = std::random_device()();
}

void read_stops(const Fields& fields, Request& request) {
  if (fields.find("stop") == nullptr) return;
  request.stop = fields.texts("stop", kMaxStops);
  std::erase(request.stop, "");  // a client's empty text box
  for (const std::string& stop : request.stop) {
    if (stop.size() > kMaxStopBytes) {
      fields.reject("stop", fmt::format("strings of at most {} bytes", kMaxStopBytes));
    }
  }
}

std::vector<TokenScore> read_logit_bias(const Fields& biases, int vocabulary) {
  std::vector<TokenScore> scores;
  for (const auto& item : biases.json().items()) {
    const std::string& key = item.key();
    TokenId token = -1;
    const char* end = key.data() + key.size();
    if (std::from_chars(key.data(), end, token).ptr != end || token < 0 || token >= vocabulary) {
      throw Refusal(400,
                    fmt::format("logit_bias has the key {}; this model's token ids are 0 to {}",
                                excerpt(key), vocabulary - 1),
                    "logit_bias", "invalid_value");
    }
    if (const auto bias = biases.number(key, -100, 100)) scores.push_back({token, *bias});
  }
  return scores;
}

Json scored_token_json(TokenScore score, const Tokenizer& tokenizer) {
  const std::string bytes = tokenizer.token_bytes(score.token);
  return {{"token", bytes},
          {"logprob", finite_logprob(score.value)},
          {"bytes", std::vector<unsigned char>(bytes.begin(), bytes.end())}};
}

// Leaves in `request` what these fields do not give.
void read_reply_fields(const Fields& fields, const Offer& offer, const Sampling& defaults,
                       Request& request) {
  refuse_foreign_reply_fields(fields);
  read_length(fields, request);
  read_sampling(fields, request.sampling);
  read_penalties(fields, defaults, request.sampling);
  read_stops(fields, request);
  if (const Json* biases = fields.find("logit_bias");
      biases != nullptr && *biases != Json::array()) {
    request.logit_bias = read_logit_bias(fields.object("logit_bias"), offer.info().vocabulary);
  }
  set_if_given(request.ignore_eos, fields.flag("ignore_eos"));
  set_if_given(request.reuse_prefix, fields.flag("cache_prompt"));
  set_if_given(request.cache_scope, fields.text("cache_salt"));
  if (request.cache_scope.size() > kMaxSaltBytes) {
    fields.reject("cache_salt", fmt::format("a string of at most {} bytes", kMaxSaltBytes));
  }
  set_if_given(request.compress_cache, fields.whole("compress_cache", 0));
  set_if_given(request.lookahead, fields.whole("lookahead", 0));
  set_if_given(request.lookup_ngram, fields.whole("lookup_ngram", 1));
}

}  // namespace

Request read_reply_options(const Fields& body, const Offer& offer, const Sampling& defaults) {
  Request request;
  read_reply_fields(body, offer, defaults, request);
  read_reply_fields(body.object("options"), offer, defaults, request);
  return request;
}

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
