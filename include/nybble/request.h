#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "nybble/image.h"

namespace nybble {

using TokenId = std::int32_t;

// In a prompt, the place of an image. The model puts the image's own tokens there.
inline constexpr TokenId kImageToken = -200;

// An unset field takes the model's default: see ModelInfo::sampling and ModelInfo::chat_sampling.
struct Sampling {
  std::optional<float> temperature;  // 0 picks the likeliest token
  std::optional<int> top_k;          // 0 keeps all
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;  // on tokens of the prompt and the reply
  std::optional<std::uint64_t> seed;        // unset draws one
  // Taken from the logit of a token that the reply has had: once, and for each time.
  std::optional<float> presence_penalty;
  std::optional<float> frequency_penalty;
  // The repetition penalty looks at only so many of the latest tokens. 0 looks at all of them, and
  // so does a penalty that is set here without a window.
  std::optional<int> repetition_window;
};

// Throws, naming the field, if one is out of its range. Submitting a request does this too.
void check_sampling(const Sampling& sampling);

// A token, and a bias for its logit or its log-probability.
struct TokenScore {
  TokenId token = 0;
  float value = 0;
  bool operator==(const TokenScore&) const = default;
};

// Rows that take the place of the embeddings of prompt[first], prompt[first + 1] and so on.
struct Splice {
  int first = 0;
  std::vector<float> rows;  // count x hidden size
};

struct Request {
  std::vector<TokenId> prompt;
  std::vector<Splice> splices;
  // Unset runs until the model stops or the context is full. 0 only reads the prompt.
  std::optional<int> max_tokens;
  Sampling sampling;
  std::vector<std::string> stop;     // none of a stop string is emitted
  std::vector<TokenId> stop_tokens;  // besides the model's own
  bool ignore_eos = false;           // drops the model's own stop tokens
  bool reuse_prefix = true;          // false takes nothing from the cache and leaves nothing in it
  bool logprobs = false;
  // Asks for a `logits` event at every position from this one on, generated ones included.
  std::optional<int> logits_from;
  // One for each kImageToken, in order. The model's own placeholder token marks a place too, and
  // with no marks the images go first. Positions, here and in events, count the images' tokens.
  std::vector<Image> images;

  // SnapKV: once the prompt is read, each key head keeps only so many of its tokens. 0 keeps all.
  int compress_cache = 0;
  // The most tokens that one step guesses ahead, from the text so far or by the draft model. Unset
  // lets the engine choose, and 0 guesses none. Guesses never change the reply's distribution.
  std::optional<int> lookahead;
  std::optional<int> lookup_ngram;  // the most tokens that a guess from the text is matched on

  std::vector<TokenScore> logit_bias;
  int top_logprobs = 0;  // with `logprobs`: so many of the likeliest tokens at each place

  std::string json_schema;  // the reply's text is JSON that fits it; "{}" allows any
  // The JSON list that the chat template was given, or a part of it. Calls then come as
  // Event::tool_calls, and not as text.
  std::string tools;
  bool require_tool_call = false;
  bool parallel_tool_calls = true;  // false ends the reply after its first call
  bool split_reasoning = false;     // a model's thinking comes as Event::reasoning

  // The prompt did not come from the chat template, so unset sampling fields come from
  // ModelInfo::sampling and not from ModelInfo::chat_sampling. They also do at temperature 0.
  bool raw_prompt = false;
  // Requests reuse each other's cached tokens only if this text is the same in both.
  std::string cache_scope;
  // A second or later reply to one prompt. It gives way to requests that are not.
  bool extra_choice = false;
};

enum class FinishReason : std::uint8_t { stop, length, tool_calls };

constexpr const char* finish_reason_name(FinishReason reason) {
  if (reason == FinishReason::tool_calls) return "tool_calls";
  return reason == FinishReason::length ? "length" : "stop";
}

// Seconds count from the call that submitted the request.
struct Summary {
  FinishReason reason = FinishReason::stop;
  int prompt_tokens = 0;
  int cached_tokens = 0;  // of the prompt's, those that needed no work
  int output_tokens = 0;
  double first_token_seconds = 0;
  double total_seconds = 0;

  // Where the work was really done, which may differ from ModelInfo's plan: a short prompt stays
  // on the decode device.
  std::string prefill_device;   // computed most of the prompt
  std::string decode_device;    // computed the last token; empty if the prompt gave the only one
  double handover_seconds = 0;  // spent copying the cache between the two

  int encoded_images = 0;    // of the request's, those that the model had not kept from before
  double image_seconds = 0;  // until they were encoded; part of first_token_seconds

  int drafted_tokens = 0;   // guessed ahead
  int accepted_tokens = 0;  // of those, the ones that became output
};

// The pieces of one index join to a call. Only the first has the name.
struct ToolCallPiece {
  int index = 0;
  std::string name;
  std::string arguments;  // joined, a JSON object
};

struct Event {
  enum class Kind : std::uint8_t { token, logits, finished };

  Kind kind = Kind::token;
  double seconds = 0;  // when the engine made it, from the submission

  // token: one for each generated token, a stop token included.
  TokenId token = 0;
  float logprob = 0;  // before any sampling adjustment; only with Request::logprobs

  // token and finished: valid UTF-8, possibly empty. The pieces join to the whole reply.
  std::string text;

  // logits: the scores of the token that follows `position`, one for each row of the output head.
  int position = 0;
  std::vector<float> logits;

  Summary summary;  // finished

  std::vector<TokenScore> top_logprobs;  // token: the likeliest first

  // token and finished, if the request asks. What comes here is not in `text`.
  std::string reasoning;
  std::vector<ToolCallPiece> tool_calls;
};

namespace detail {
class Channel;
}

// The events of one request, in order. Dropping the stream cancels the request. A stream that is
// not read holds up no other request, and its own waits once 32 MB of events are unread.
class Stream {
 public:
  explicit Stream(std::shared_ptr<detail::Channel> channel);
  Stream(Stream&&) noexcept = default;
  Stream& operator=(Stream&& other) noexcept;
  ~Stream();

  // Blocks for the next event. Empty after `finished`. Throws Error if the request failed.
  std::optional<Event> next();

  // True once next() would not block; false if that takes longer than `seconds`.
  bool wait(double seconds);

  // Ends the request, so that next() throws as cancelled. Safe while another thread reads.
  void cancel();

 private:
  std::shared_ptr<detail::Channel> channel_;
};

}  // namespace nybble
