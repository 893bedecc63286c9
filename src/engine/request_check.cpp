#include "engine/request_check.h"

#include <algorithm>

#include "base/error.h"
#include "base/text_file.h"
#include "engine/placement/staged_executor.h"
#include "options/checks.h"

namespace nybble {
namespace {

void check_tokens(std::span<const TokenId> tokens, std::string_view name, int count) {
  for (const TokenId token : tokens) {
    if (token < 0 || token >= count) {
      fail(ErrorKind::invalid_argument, "{} has token id {}; this model's are 0 to {}", name, token,
           count - 1);
    }
  }
}

void check_splices(const Request& request, int width) {
  for (const Splice& splice : request.splices) {
    if (splice.rows.size() % width != 0) {
      fail(ErrorKind::invalid_argument, "a splice has {} values, not whole rows of {}",
           splice.rows.size(), width);
    }
    const std::size_t count = splice.rows.size() / width;
    if (splice.first < 0 || splice.first + count > request.prompt.size()) {
      fail(ErrorKind::invalid_argument,
           "a splice of {} rows at {} lies outside the {} of the prompt", count, splice.first,
           request.prompt.size());
    }
  }
}

void check_bias(std::span<const TokenScore> biases, int tokens) {
  std::vector<bool> seen(biases.empty() ? 0 : tokens);
  for (const auto& [token, bias] : biases) {
    check_tokens({&token, 1}, "logit_bias", tokens);
    if (seen[token]) fail(ErrorKind::invalid_argument, "logit_bias has token id {} twice", token);
    seen[token] = true;
  }
}

}  // namespace

void check_request(const Request& request, const EngineSpec& spec, int context) {
  if (request.prompt.empty()) fail(ErrorKind::invalid_argument, "the prompt is empty");
  if (std::ssize(request.prompt) > context) {
    fail(ErrorKind::invalid_argument,
         "the prompt has {} tokens but the context holds {}; shorten it or raise the context",
         request.prompt.size(), context);
  }
  check_tokens(request.prompt, "the prompt", spec.embedding_rows);
  if (spec.document_end && std::ranges::count(request.prompt, *spec.document_end) > 0) {
    fail(ErrorKind::unsupported,
         "the prompt has token {}, which ends a document and hides all before it in this model's "
         "own code; send only what follows it, or set reset_attention_mask to false in config.json",
         *spec.document_end);
  }
  check_tokens(request.stop_tokens, "stop_tokens", spec.logits_width);
  check_splices(request, spec.embedding_width);

  check_options(request);
  if (request.compress_cache > 0 && request.compress_cache <= kObservedRows) {
    fail(ErrorKind::invalid_argument,
         "compress_cache is {}; it must be above the last {} tokens, which always stay, or 0 to "
         "keep all",
         request.compress_cache, kObservedRows);
  }
  check_bias(request.logit_bias, spec.logits_width);
  if (request.top_logprobs > 0 && !request.logprobs) {
    fail(ErrorKind::invalid_argument, "top_logprobs needs logprobs");
  }

  for (const std::string& stop : request.stop) {
    if (stop.empty()) fail(ErrorKind::invalid_argument, "a stop string is empty");
    if (find_invalid_utf8(stop) != std::string::npos) {
      fail(ErrorKind::invalid_argument, "a stop string is not valid UTF-8");
    }
    if (!spec.detokenizer) {
      fail(ErrorKind::invalid_argument, "a stop string needs a tokenizer, and this model has none");
    }
  }
}

std::string compression_obstacle(const EngineSpec& spec,
                                 const placement::StagedExecutor& executor) {
  if (spec.has_slopes) return "this model's attention (ALiBi) needs every token in its own place";
  if (spec.blank_filling) return "this model reads its prompt in both directions";
  if (!executor.compacts()) {
    return fmt::format(
        "it runs only on the device cpu, and this model has {} for prefill and {} for decode",
        executor.prefill_device(), executor.decode_device());
  }
  const Limits limits = executor.limits();
  for (const StateSpec& state : spec.states) {
    const bool slides = state.window > 0 && state.window < limits.context;
    if (slides && limits.pool_of(state) != CachePool::window) {
      return "this model's sliding windows have no pool of their own";
    }
  }
  return {};
}

std::vector<TokenId> stop_tokens_of(const Request& request, const EngineSpec& spec) {
  std::vector<TokenId> tokens = request.stop_tokens;
  if (!request.ignore_eos)
    tokens.insert(tokens.end(), spec.stop_tokens.begin(), spec.stop_tokens.end());
  return tokens;
}

text::ReplyPlan plan_reply(const Request& request, const EngineSpec& spec) {
  const char* asked = !request.json_schema.empty() ? "json_schema"
                      : !request.tools.empty()     ? "tools"
                      : request.require_tool_call  ? "require_tool_call"
                      : request.split_reasoning    ? "split_reasoning"
                                                   : nullptr;
  if (asked != nullptr && !spec.planner) {
    fail(ErrorKind::invalid_argument, "{} needs a tokenizer, and this model has none", asked);
  }
  text::ReplyPlan plan;
  if (asked != nullptr) plan = spec.planner->plan(request, stop_tokens_of(request, spec));
  if (!plan.detokenizer && spec.detokenizer) plan.detokenizer = spec.detokenizer(request.prompt);
  return plan;
}

SamplingRule sampling_rule(const Request& request, const EngineSpec& spec) {
  const Sampling& asked = request.sampling;
  const bool greedy = asked.temperature == 0 || asked.top_k == 1 || asked.top_p == 0;
  if (request.raw_prompt || greedy) return resolve_sampling(asked, spec.sampling);
  SamplingRule rule = resolve_sampling(asked, spec.chat_sampling.value_or(spec.sampling));
  const float stated =
      asked.repetition_penalty.value_or(spec.sampling.repetition_penalty.value_or(1));
  if (rule.repetition_penalty == stated) return rule;
  // The penalty is only our guard against loops, so it must not misspell a name or a number that
  // the reply takes from the prompt. Nor must it disturb JSON, which repeats its keys.
  rule.quotable_tokens = static_cast<int>(request.prompt.size());
  if (!request.json_schema.empty() || !request.tools.empty()) rule.repetition_penalty = stated;
  return rule;
}

SamplingRule resolve_sampling(const Sampling& asked, const Sampling& defaults) {
  float temperature = defaults.temperature.value_or(0);
  if (temperature == 0 && (asked.top_k || asked.top_p || asked.min_p)) temperature = 1;
  const int window = asked.repetition_penalty ? 0 : defaults.repetition_window.value_or(0);
  return {.temperature = asked.temperature.value_or(temperature),
          .top_k = asked.top_k.value_or(defaults.top_k.value_or(0)),
          .top_p = asked.top_p.value_or(defaults.top_p.value_or(1)),
          .min_p = asked.min_p.value_or(defaults.min_p.value_or(0)),
          .repetition_penalty =
              asked.repetition_penalty.value_or(defaults.repetition_penalty.value_or(1)),
          .repetition_window = asked.repetition_window.value_or(window)};
}

}  // namespace nybble
