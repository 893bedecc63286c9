#include "json_forms.h"

namespace nybble::cli {
namespace {

Json devices(const ModelInfo& info) {
  Json used = {{"prefill", info.prefill_device},
               {"decode", info.decode_device},
               {"reason", text_or_null(info.device_reason)},
               {"instruction_set", info.instruction_set},
               {"threads", info.threads}};
  if (!info.vision_device.empty()) used["vision"] = info.vision_device;
  return used;
}

}  // namespace

Json message_json(std::string_view role, const std::string& text, std::size_t images) {
  Json content = text;
  if (images > 0) {
    content = Json(images, Json{{"type", "image"}});
    content.push_back({{"type", "text"}, {"text", text}});
  }
  return {{"role", role}, {"content", content}};
}

Json tool_call_json(const ToolCallPiece& call) {
  return {{"name", call.name}, {"arguments", parse_exact_json(call.arguments, "a tool call")}};
}

std::string run_json(const ModelInfo& info, const std::vector<TokenId>& prompt,
                     const Reply& reply) {
  const Summary summary = reply.summary.value_or(Summary{});
  Json timings = {
      {"load_seconds", info.load_seconds},
      {"first_token_seconds", reply.tokens.empty() ? Json() : Json(reply.first_token_seconds)},
      {"decode_tokens_per_second", or_null(reply.tokens_per_second())},
      {"handover_seconds", summary.handover_seconds},
      {"total_seconds", summary.total_seconds}};
  if (summary.encoded_images > 0) timings["image_seconds"] = summary.image_seconds;
  Json used = devices(info);
  if (!summary.prefill_device.empty()) used["prefill"] = summary.prefill_device;
  if (!summary.decode_device.empty()) used["decode"] = summary.decode_device;
  Json line = Json({{"text", reply.text},
                    {"prompt_token_ids", prompt},
                    {"token_ids", reply.tokens},
                    {"logprobs", reply.logprobs},
                    {"finish_reason", finish_reason_name(summary.reason)},
                    {"drafted_tokens", summary.drafted_tokens},
                    {"accepted_tokens", summary.accepted_tokens},
                    {"timings", timings},
                    {"devices", used},
                    {"low_bit", info.low_bit}});
  if (!reply.reasoning.empty()) line["reasoning"] = reply.reasoning;
  for (const ToolCallPiece& call : reply.tool_calls)
    line["tool_calls"].push_back(tool_call_json(call));
  for (const std::vector<TokenScore>& scores : reply.top_logprobs) {
    Json& place = line["top_logprobs"].emplace_back();
    for (const auto& [token, value] : scores)
      place.push_back({{"token_id", token}, {"logprob", value}});
  }
  return json_line(line);
}

std::string info_json(const ModelInfo& info) {
  const Json memory = {{"weight_bytes", info.weight_bytes},
                       {"cache_bytes", info.cache_bytes},
                       {"scratch_bytes", info.scratch_bytes},
                       {"total_bytes", info.weight_bytes + info.cache_bytes + info.scratch_bytes},
                       {"budget_bytes", info.memory_budget}};
  return json_line({{"family", info.family},
                    {"folder", info.folder.string()},
                    {"parameters", info.parameters},
                    {"low_bit", info.low_bit},
                    {"bits_per_weight", info.bits_per_weight},
                    {"kl_divergence", or_null(info.kl_divergence)},
                    {"layers", info.layers},
                    {"hidden_size", info.hidden_size},
                    {"vocabulary", info.vocabulary},
                    {"trained_context", info.trained_context},
                    {"context", info.context},
                    {"cache_tokens", info.cache_tokens},
                    {"kv_cache", info.kv_cache},
                    {"vision", info.image_tokens == 0 ? Json()
                                                      : Json{{"low_bit", info.vision_low_bit},
                                                             {"image_tokens", info.image_tokens}}},
                    {"draft", text_or_null(info.draft)},
                    {"memory", memory},
                    {"devices", devices(info)}});
}

std::string perplexity_json(const ModelInfo& info, int window, const Perplexity& result) {
  return json_line({{"perplexity", result.perplexity},
                    {"reference_perplexity", or_null(result.reference_perplexity)},
                    {"kl_divergence", or_null(result.kl_divergence)},
                    {"top1_agreement", or_null(result.top1_agreement)},
                    {"low_bit", info.low_bit},
                    {"bits_per_weight", info.bits_per_weight},
                    {"scored_tokens", result.scored_tokens},
                    {"window", window}});
}

}  // namespace nybble::cli
