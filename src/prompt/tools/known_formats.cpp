#include "prompt/tools/known_formats.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "prompt/tools/call_reader.h"
#include "prompt/tools/tool.h"

namespace nybble::text {
namespace {

// Those whose markers the prompt has, the most specific first.
std::vector<CallFormat> formats_suggested(std::string_view prompt) {
  using enum CallFormat::Body;
  const auto has = [&](std::string_view word) { return mentions(prompt, word); };
  std::vector<CallFormat> formats;
  if (has("<tool_call>") && has("<parameter=")) {  // Qwen3-Coder, Qwen3.5
    formats.push_back({.body = tagged,
                       .open = "<tool_call>",
                       .close = "</tool_call>",
                       .before_name = "<function=",
                       .after_name = ">",
                       .before_key = "<parameter=",
                       .after_key = ">",
                       .after_value = "</parameter>",
                       .padding = has("<parameter=trial_key>text") ? "" : "\n",
                       .end = "</function>"});
  }
  if (has("<tool_call>") && has("<arg_key>")) {  // GLM-4.5 and later
    formats.push_back({.body = tagged,
                       .open = "<tool_call>",
                       .before_key = "<arg_key>",
                       .after_key = "</arg_key>",
                       .before_value = "<arg_value>",
                       .after_value = "</arg_value>",
                       .end = "</tool_call>"});
  }
  const std::string_view key = has(R"("trial_call", "parameters")") ? "parameters" : "arguments";
  if (has("<tool_call>")) {
    formats.push_back({.body = has("<tool_call>[{") || has("<tool_call>\n[{") ? list : object,
                       .open = "<tool_call>",
                       .close = "</tool_call>",
                       .arguments_key = key});
  }
  if (has("[TOOL_CALLS]") && has("[ARGS]")) {  // Mistral's tokenizers from version 11
    formats.push_back({.body = named,
                       .open = "[TOOL_CALLS]",
                       .before_id = has("[CALL_ID]") ? "[CALL_ID]" : "",
                       .after_name = "[ARGS]"});
  }
  if (has("[TOOL_CALLS]")) {
    formats.push_back({.body = list, .open = "[TOOL_CALLS]", .arguments_key = key});
  }
  if (has("<|tool_call|>") || has("<|/tool|>")) {  // Granite 3, and Phi-4-mini
    formats.push_back({.body = has("<|tool_call|>{") ? object : list,
                       .open = "<|tool_call|>",
                       .close = has("<|/tool|>") ? "<|/tool_call|>" : "",
                       .arguments_key = key});
  }
  if (has(R"({"name": "trial_call", "parameters": {)")) {  // Llama 3
    formats.push_back(
        {.open = "<|python_tag|>", .close = ";", .bare = true, .arguments_key = "parameters"});
  }
  if (has("<sop>") && has("<|assistant|>trial_call")) {  // GLM-4
    formats.push_back({.body = named, .open = "<|assistant|>", .bare = true, .after_name = "\n"});
  }
  return formats;
}

// What stands right before an answer, and so before a bare call.
std::string_view turn_opening(std::string_view answered) {
  constexpr std::size_t kBytes = 12;
  const std::string_view before = without_blanks(answered.substr(0, answered.find(kTrialAnswer)));
  return before.substr(before.size() - std::min(before.size(), kBytes));
}

bool reads_back(const CallFormat& format, std::string_view called, std::string_view answered) {
  const std::vector<Tool> tools = parse_tools(R"([{"name": "trial_call", "parameters":
    {"properties": {"trial_key": {"type": "string"}, "list": {"type": "array"}}}}])");
  const auto is_trial = [&](std::string_view text) {
    const ReadCalls read = read_calls(text, {.ended = true, .at_boundary = true}, format, tools);
    return read.calls.size() == 1 &&
           nlohmann::json::parse(read.calls[0].arguments) == nlohmann::json::parse(kTrialArguments);
  };
  const std::string_view opening = turn_opening(answered);
  for (std::size_t at = 0; at < called.size(); ++at) {
    const bool starts = called.substr(at).starts_with(format.open) ||
                        (format.bare && called.substr(0, at).ends_with(opening));
    if (starts && is_trial(without_blanks(called.substr(at)))) return true;
  }
  return false;
}

// For a template that prints no call: false if its instructions have examples between the format's
// markers, and none of them looks like the format.
bool agrees_with_examples(const CallFormat& format, std::string_view prompt) {
  if (format.body > CallFormat::Body::list || format.close.empty() || format.bare) return true;
  bool has_examples = false;
  for (std::size_t at = 0; (at = prompt.find(format.open, at)) != std::string_view::npos;) {
    at += format.open.size();
    const std::size_t end = prompt.find(format.close, at);
    if (end == std::string_view::npos) break;
    const std::string_view example = prompt.substr(at, end - at);
    if (mentions(example, "\"name\"") || mentions(example, "'name'")) return true;
    has_examples = has_examples || example.find_first_of("{[(<=") != std::string_view::npos;
  }
  return !has_examples;
}

}  // namespace

std::optional<CallFormat> find_call_format(std::string_view called, std::string_view answered) {
  const bool prints_call = mentions(called, "trial_key");
  for (const CallFormat& format : formats_suggested(called)) {
    if (prints_call ? reads_back(format, called, answered) : agrees_with_examples(format, called)) {
      return format;
    }
  }
  return std::nullopt;
}

}  // namespace nybble::text
