#include "tokenizer/built_in_templates.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <string_view>

#include "base/error.h"

namespace nybble::text {
namespace {

// Refuses what the format has no place for, and defines text(message). `roles` is set before it.
constexpr std::string_view kChecks = R"jinja(
{%- if tools or documents -%}
  {{- raise_exception("this model's chat format has no place for tools or documents") -}}
{%- endif -%}
{%- for message in messages if message.role not in roles or message.tool_calls -%}
  {{- raise_exception("this model's chat format has no tool calls, and only the roles "
                      ~ roles | join(', ')) -}}
{%- endfor -%}
{%- macro text(message) -%}
  {%- if message.content is string -%}
    {{- message.content -}}
  {%- else -%}
    {%- for part in message.content -%}
      {{- part.text if part.type == 'text' else raise_exception('this model takes only text') -}}
    {%- endfor -%}
  {%- endif -%}
{%- endmacro -%})jinja";

constexpr std::string_view kQwenSystem = R"jinja(
{%- if messages[0].role != 'system' -%}
  {{- '<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n' -}}
{%- endif -%})jinja";

constexpr std::string_view kChatMl = R"jinja(
{%- for message in messages -%}
  {{- '<|im_start|>' ~ message.role ~ '\n' ~ text(message) ~ '<|im_end|>\n' -}}
{%- endfor -%}
{{- '<|im_start|>assistant\n' if add_generation_prompt -}})jinja";

// A conversation that ends with the assistant's words is for it to continue.
constexpr std::string_view kBaichuan = R"jinja(
{%- for message in messages -%}
  {{- markers[message.role] ~ text(message) -}}
{%- endfor -%}
{{- markers.assistant if add_generation_prompt and messages[-1].role != 'assistant' -}})jinja";

// ChatGLM 1 and 2 know no system message, so it goes first, as a paragraph. ChatGLM 1 takes a lone
// question bare.
constexpr std::string_view kRounds = R"jinja(
{%- set next = namespace(round=first_round) -%}
{%- set bare = first_round == 0 and messages | rejectattr('role', 'eq', 'system') | list | length == 1 -%}
{{- before -}}
{%- for message in messages -%}
  {%- if message.role != 'user' -%}
    {{- (text(message) | trim) ~ gap -}}
  {%- elif bare -%}
    {{- text(message) -}}
  {%- else -%}
    {{- '[Round ' ~ next.round ~ ']' ~ gap ~ '\u95ee\uff1a' ~ text(message) ~ gap ~ '\u7b54\uff1a' -}}
    {%- set next.round = next.round + 1 -%}
  {%- endif -%}
{%- endfor -%}
{{- after if add_generation_prompt -}})jinja";

// ChatGLM3's code tokenizes a message apart from the line before it, which adds a space. A reply
// starts with that line's end, so one that is sent back is trimmed.
constexpr std::string_view kGlmRoles = R"jinja(
{{- before -}}
{%- for message in messages -%}
  {%- set content = text(message) -%}
  {%- if message.role == 'assistant' and not message.metadata -%}
    {%- set content = content | trim -%}
  {%- elif message.role == 'system' and message.tools -%}
    {%- set content = content ~ describe(message.tools) -%}
  {%- endif -%}
  {{- '<|' ~ ('observation' if message.role == 'tool' else message.role) ~ '|>' -}}
  {{- message.metadata ~ '\n' ~ (space ~ content if content else '') -}}
{%- endfor -%}
{{- '<|assistant|>' if add_generation_prompt -}})jinja";

constexpr std::string_view kChatGlm3 = R"jinja(
{%- set before, space = '[gMASK]sop', ' ' -%}
{%- macro describe(list) -%}{{ '\n' ~ list | tojson(indent=4) }}{%- endmacro -%})jinja";

// The escapes are the sentence that the model was trained to see after each tool.
constexpr std::string_view kGlm4 = R"jinja(
{%- set before, space = '[gMASK]<sop>', '' -%}
{%- macro describe(list) -%}
  {%- for tool in list -%}
    {%- set function = tool.function or tool -%}
    {{- '\n\n## ' ~ function.name ~ '\n\n' ~ function | tojson(indent=4) -}}
    {{- '\n\u5728\u8c03\u7528\u4e0a\u8ff0\u51fd\u6570\u65f6\uff0c\u8bf7\u4f7f\u7528 Json ' -}}
    {{- '\u683c\u5f0f\u8868\u793a\u8c03\u7528\u7684\u53c2\u6570\u3002' -}}
  {%- endfor -%}
{%- endmacro -%})jinja";

constexpr std::string_view kYuan = R"jinja(
{%- for message in messages -%}
  {{- text(message) -}}
  {{- ('\n' if message.role == 'system' else '<n>') if not loop.last -}}
{%- endfor -%}
{{- '<sep>' if add_generation_prompt -}})jinja";

constexpr std::string_view kMiniCpm = R"jinja(
{%- for message in messages -%}
  {%- set content = text(message) | trim -%}
  {{- '<\u7528\u6237>' ~ content ~ '<AI>' if message.role == 'user' else content -}}
{%- endfor -%})jinja";

constexpr std::string_view kLlama3 = R"jinja(
{{- bos_token -}}
{%- for message in messages -%}
  {{- '<|start_header_id|>' ~ message.role ~ '<|end_header_id|>\n\n' -}}
  {{- text(message) | trim ~ '<|eot_id|>' -}}
{%- endfor -%}
{{- '<|start_header_id|>assistant<|end_header_id|>\n\n' if add_generation_prompt -}})jinja";

// Gemma has no system role: such a message opens the user's turn.
constexpr std::string_view kGemma = R"jinja(
{{- bos_token -}}
{%- for message in messages -%}
  {%- if loop.first or loop.previtem.role != 'system' or message.role == 'assistant' -%}
    {{- '<start_of_turn>' ~ ('model' if message.role == 'assistant' else 'user') ~ '\n' -}}
  {%- endif -%}
  {%- if message.role == 'system' and not loop.last and loop.nextitem.role != 'assistant' -%}
    {{- text(message) ~ '\n\n' -}}
  {%- else -%}
    {{- text(message) | trim ~ '<end_of_turn>\n' -}}
  {%- endif -%}
{%- endfor -%}
{{- '<start_of_turn>model\n' if add_generation_prompt -}})jinja";

constexpr std::string_view kPhi3 = R"jinja(
{%- for message in messages -%}
  {{- '<|' ~ message.role ~ '|>' ~ gap ~ text(message) ~ '<|end|>' ~ gap -}}
{%- endfor -%}
{{- '<|assistant|>' ~ gap if add_generation_prompt -}})jinja";

constexpr std::string_view kPhi4 = R"jinja(
{%- for message in messages -%}
  {{- '<|im_start|>' ~ message.role ~ '<|im_sep|>' ~ text(message) ~ '<|im_end|>' -}}
{%- endfor -%}
{{- '<|im_start|>assistant<|im_sep|>' if add_generation_prompt -}})jinja";

// A chat format that is known by its tokens.
struct MarkedFormat {
  std::string_view turn_end;
  std::string_view telltale;  // another of its tokens
  std::string_view settings;
  std::string_view body;
};

// Of those with one `turn_end`, the first whose tokens are there counts.
constexpr auto kMarkedFormats = std::to_array<MarkedFormat>({
    {"<|im_end|>", "<|im_sep|>", "", kPhi4},
    {"<|im_end|>", "<|im_start|>", "", kChatMl},
    {"<|eot_id|>", "<|start_header_id|>", "", kLlama3},
    {"<end_of_turn>", "<start_of_turn>", "", kGemma},
    {"<|end|>", "<|tool|>", "{% set gap = '' %}", kPhi3},  // Phi-4-mini
    {"<|end|>", "<|assistant|>", R"({% set gap = '\n' %})", kPhi3},
});

std::string assemble(std::string_view settings, std::string_view body,
                     std::string_view more_roles = "") {
  return fmt::format("{{%- set roles = ['system', 'user', 'assistant', {}] -%}}{}{}{}", more_roles,
                     kChecks, settings, body);
}

}  // namespace

std::string built_in_template(Family family) {
  constexpr std::string_view kToolRoles = "'observation', 'tool'";
  switch (family) {
    case Family::qwen1:
      return assemble(kQwenSystem, kChatMl);
    case Family::chatglm1:
      return assemble(R"({% set first_round, gap, before, after = 0, '\n', '', '[gMASK]<sop>' %})",
                      kRounds);
    case Family::chatglm2:
      return assemble(R"({% set first_round, gap, before, after = 1, '\n\n', '[gMASK]sop', '' %})",
                      kRounds);
    case Family::chatglm3:
      return assemble(kChatGlm3, kGlmRoles, kToolRoles);
    case Family::glm4:
      return assemble(kGlm4, kGlmRoles, kToolRoles);
    case Family::yuan2:
      return assemble("", kYuan);
    case Family::minicpm:
      return assemble("", kMiniCpm);
    default:
      return {};
  }
}

std::string template_for_markers(const Tokenizer& vocabulary, std::span<const int> end_tokens,
                                 bool is_chat_model) {
  const MarkedFormat* only = nullptr;
  for (const MarkedFormat& format : kMarkedFormats) {
    const std::optional<std::int32_t> turn_end = vocabulary.find(format.turn_end);
    if (!turn_end || !vocabulary.find(format.telltale)) continue;
    if (std::ranges::count(end_tokens, *turn_end) > 0)
      return assemble(format.settings, format.body);
    if (only == nullptr) only = &format;
    if (only->turn_end != format.turn_end) is_chat_model = false;  // it might be either
  }
  return is_chat_model && only != nullptr ? assemble(only->settings, only->body) : "";
}

std::string baichuan_template(const std::string& user_marker, const std::string& assistant_marker) {
  const nlohmann::json markers = {{"user", user_marker}, {"assistant", assistant_marker}};
  return assemble("{% set markers = " + markers.dump() + " %}", kBaichuan);
}

}  // namespace nybble::text
