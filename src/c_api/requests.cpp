#include <algorithm>
#include <cmath>
#include <optional>
#include <random>
#include <utility>
#include <vector>

#include "base/error.h"
#include "c_api/boundary.h"
#include "c_api/handles.h"
#include "engine/request_check.h"

using namespace nybble;
using namespace nybble::c_api;

struct nybble_stream {
  Stream stream;
  std::optional<Event> event;
  nybble_event view;
  nybble_summary summary;
  std::vector<nybble_token_score> top_logprobs;
  std::vector<nybble_tool_call_piece> tool_calls;
};

namespace {

constexpr nybble_request kDefaultRequest{.max_tokens = NYBBLE_UNSET,
                                         .logits_from = NYBBLE_UNSET,
                                         .temperature = NYBBLE_UNSET,
                                         .top_k = NYBBLE_UNSET,
                                         .top_p = NYBBLE_UNSET,
                                         .min_p = NYBBLE_UNSET,
                                         .repetition_penalty = NYBBLE_UNSET,
                                         .reuse_prefix = true,
                                         .seed = NYBBLE_RANDOM_SEED,
                                         .lookahead = NYBBLE_UNSET};
constexpr SizedStruct kRequest{.name = "nybble_request",
                               .first_size = offsetof(nybble_request, seed) + sizeof(std::uint64_t),
                               .size = sizeof(nybble_request),
                               .defaults = &kDefaultRequest};

nybble_request read_request(const nybble_request* given) {
  nybble_request request;
  kRequest.read(given, &request);
  return request;
}

Sampling sampling_of(const nybble_request& from) {
  return {.temperature = if_set(from.temperature),
          .top_k = if_set(from.top_k),
          .top_p = if_set(from.top_p),
          .min_p = if_set(from.min_p),
          .repetition_penalty = if_set(from.repetition_penalty),
          .seed = from.seed == NYBBLE_RANDOM_SEED ? std::nullopt : std::optional(from.seed),
          .presence_penalty = from.presence_penalty,
          .frequency_penalty = from.frequency_penalty,
          .repetition_window =
              from.repetition_window == 0 ? std::nullopt : if_set(from.repetition_window)};
}

std::vector<TokenScore> bias_of(const nybble_request& from) {
  std::vector<TokenScore> bias;
  for (const auto& [token, value] :
       array_of(from.logit_bias, from.logit_bias_count, "logit_bias", kMostListed)) {
    bias.push_back({token, value});
  }
  return bias;
}

Request request_of(const nybble_request& from, const ModelInfo& info) {
  if (std::cmp_greater(from.prompt_count, info.context)) {
    fail(ErrorKind::invalid_argument,
         "the prompt has {} tokens but the context holds {}; shorten it or raise the context",
         from.prompt_count, info.context);
  }
  Request request{.max_tokens = if_set(from.max_tokens),
                  .sampling = sampling_of(from),
                  .ignore_eos = from.ignore_eos,
                  .reuse_prefix = from.reuse_prefix,
                  .logprobs = from.logprobs,
                  .logits_from = if_set(from.logits_from)};
  request.prompt = copy_of(from.prompt, from.prompt_count, "prompt");
  request.lookahead = if_set(from.lookahead);
  if (from.lookup_ngram != 0) request.lookup_ngram = from.lookup_ngram;
  request.stop = strings_of(from.stop, from.stop_count, "stop");
  request.stop_tokens =
      copy_of(from.stop_tokens, from.stop_token_count, "stop_tokens", kMostListed);
  for (const nybble_splice& splice :
       array_of(from.splices, from.splice_count, "splices", from.prompt_count)) {
    check_array(splice.rows, splice.row_count, "a splice's rows", from.prompt_count);
    request.splices.push_back(
        {.first = splice.first,
         .rows = {splice.rows, splice.rows + splice.row_count * info.hidden_size}});
  }
  request.compress_cache = from.compress_cache;
  request.logit_bias = bias_of(from);
  request.top_logprobs = from.top_logprobs;
  if (from.json_schema != nullptr) request.json_schema = from.json_schema;
  if (from.tools != nullptr) request.tools = from.tools;
  request.require_tool_call = from.require_tool_call;
  request.parallel_tool_calls = !from.one_tool_call;
  request.split_reasoning = from.split_reasoning;
  request.raw_prompt = from.raw_prompt;
  if (from.cache_scope != nullptr) request.cache_scope = from.cache_scope;
  request.images = images_of(from.images, from.image_count);
  apply_options(from.by_name, options_of(request), "a request");
  return request;
}

// C numbers these in the same order.
static_assert(static_cast<int>(Event::Kind::finished) == NYBBLE_EVENT_FINISHED);
static_assert(static_cast<int>(FinishReason::tool_calls) == NYBBLE_FINISH_TOOL_CALLS);

}  // namespace

nybble_summary nybble::c_api::view_of(const Summary& summary) {
  return {.struct_size = sizeof(nybble_summary),
          .reason = static_cast<std::int32_t>(summary.reason),
          .prompt_tokens = summary.prompt_tokens,
          .cached_tokens = summary.cached_tokens,
          .output_tokens = summary.output_tokens,
          .first_token_seconds = summary.first_token_seconds,
          .total_seconds = summary.total_seconds,
          .handover_seconds = summary.handover_seconds,
          .prefill_device = summary.prefill_device.c_str(),
          .decode_device = summary.decode_device.c_str(),
          .image_seconds = summary.image_seconds,
          .encoded_images = summary.encoded_images,
          .drafted_tokens = summary.drafted_tokens,
          .accepted_tokens = summary.accepted_tokens};
}

nybble_status nybble_request_init(nybble_request* request, size_t size) {
  return guard([&] { kRequest.initialize(request, size); });
}

nybble_status nybble_submit(const nybble_model* model, const nybble_request* request,
                            nybble_stream** stream) {
  return produce(stream, [&] {
    const Model& engine = required(model, "model").model;
    return new nybble_stream{engine.submit(request_of(read_request(request), engine.info()))};
  });
}

nybble_status nybble_stream_next(nybble_stream* stream, const nybble_event** event) {
  return produce(event, [&]() -> const nybble_event* {
    nybble_stream& self = required(stream, "stream");
    self.event = self.stream.next();
    if (!self.event) return nullptr;
    const Event& from = *self.event;
    self.summary = view_of(from.summary);
    self.top_logprobs.clear();
    for (const auto& [token, value] : from.top_logprobs)
      self.top_logprobs.push_back({token, value});
    self.tool_calls.clear();
    for (const ToolCallPiece& call : from.tool_calls) {
      self.tool_calls.push_back({call.name.c_str(), call.arguments.c_str(), call.index});
    }
    self.view = {.struct_size = sizeof(nybble_event),
                 .kind = static_cast<std::int32_t>(from.kind),
                 .token = from.token,
                 .logprob = from.logprob,
                 .position = from.position,
                 .seconds = from.seconds,
                 .text = from.text.c_str(),
                 .text_size = from.text.size(),
                 .logits = from.logits.data(),
                 .logit_count = from.logits.size(),
                 .summary = from.kind == Event::Kind::finished ? &self.summary : nullptr,
                 .top_logprobs = self.top_logprobs.data(),
                 .top_logprob_count = self.top_logprobs.size(),
                 .reasoning = from.reasoning.c_str(),
                 .reasoning_size = from.reasoning.size(),
                 .tool_calls = self.tool_calls.data(),
                 .tool_call_count = self.tool_calls.size()};
    return &self.view;
  });
}

nybble_status nybble_stream_wait(nybble_stream* stream, double seconds, bool* ready) {
  return guard([&] {
    required(ready, "ready") = false;
    *ready = required(stream, "stream").stream.wait(seconds);
  });
}

void nybble_stream_free(nybble_stream* stream) { delete stream; }

nybble_status nybble_sample(const float* logits, size_t count, const nybble_request* settings,
                            nybble_token* token) {
  return guard([&] {
    nybble_token& picked = required(token, "token");
    const nybble_request from = read_request(settings);
    Request checked{.prompt = {0}, .sampling = sampling_of(from), .logit_bias = bias_of(from)};
    apply_options(from.by_name, options_of(checked), "a request");
    const Sampling& sampling = checked.sampling;
    if (sampling.presence_penalty != 0 || sampling.frequency_penalty != 0 ||
        from.json_schema != nullptr || !checked.json_schema.empty() || from.require_tool_call ||
        checked.require_tool_call) {
      fail(ErrorKind::unsupported,
           "nybble_sample does not know the reply so far, so it cannot apply presence_penalty, "
           "frequency_penalty, json_schema or require_tool_call; use nybble_submit");
    }
    std::vector<TokenId> history = copy_of(from.prompt, from.prompt_count, "prompt");
    std::erase_if(history, [](TokenId id) { return id < 0; });

    std::vector<float> scores = copy_of(logits, count, "logits");
    check_request(checked, {.logits_width = static_cast<int>(count), .embedding_rows = 1}, 1);
    for (const auto& [biased, bias] : checked.logit_bias) scores[biased] += bias;
    if (std::ranges::none_of(scores, [](float x) { return std::isfinite(x); }) ||
        std::ranges::count(scores, INFINITY) > 0) {
      fail(ErrorKind::invalid_argument, "the logits must have a finite largest value");
    }
    const std::uint64_t seed = sampling.seed ? *sampling.seed : std::random_device()();
    std::seed_seq seeds{seed, seed >> 32, std::uint64_t{from.prompt_count}};
    std::mt19937_64 random(seeds);
    picked = Sampler(static_cast<int>(count))
                 .pick(scores, resolve_sampling(sampling, {}), history, random);
  });
}
