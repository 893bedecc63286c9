// The input is a chat template, rendered for one conversation that has every kind of value.

#include <nlohmann/json.hpp>

#include "base/text_file.h"
#include "fuzz/target.h"
#include "jinja/template.h"
#include "prompt/conversation.h"

namespace nybble::fuzz {

void read_input(std::string_view input) {
  static const auto kConversation = nlohmann::ordered_json::parse(R"({
    "messages": [
      {"role": "system", "content": " Be brief.\n"},
      {"role": "user", "content": "İ naïve 你好 <s> 😀"},
      {"role": "assistant", "content": "<think>a</think>b",
       "tool_calls": [{"function": {"name": "add", "arguments": {"a": -1, "b": [2.5, null]}}}]},
      {"role": "user", "content": "x"}],
    "tools": [{"name": "add", "strict": true}],
    "bos_token": "<s>", "eos_token": "</s>"})");
  // Far below the product's, so that a template that hits them costs milliseconds.
  const text::jinja::Limits limits{.steps = 20'000, .text_bytes = 1 << 16, .memory_bytes = 1 << 22};

  const text::MarkedText prompt =
      text::jinja::Template(decode_text(input, "the input"), "the input")
          .render([] { return text::conversation_variables(kConversation); }, limits);
  require(find_invalid_utf8(prompt.text) == std::string_view::npos, "the prompt is UTF-8");
  std::size_t end = 0;
  for (const text::ByteRange range : prompt.quoted) {
    require(end <= range.begin && range.begin <= range.end, "quoted ranges ascend");
    end = range.end;
  }
  require(end <= prompt.text.size(), "quoted ranges lie within the prompt");
}

}  // namespace nybble::fuzz
