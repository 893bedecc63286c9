// What reaches the model from the chats of either API.
#include "server/served.h"

namespace nybble::testing {
namespace {

// Like Gemma 2's in what it refuses, and like Qwen3-Coder's in wanting arguments as an object.
constexpr const char* kFussyTemplate = R"(
{%- for message in messages %}
  {%- if message.role == 'system' %}{{ raise_exception('no system role') }}{% endif %}
  {%- if not loop.first and message.role == messages[loop.index0 - 1].role %}
    {{- raise_exception('roles must alternate') }}
  {%- endif %}<|im_start|>{{ message.role }} {{ message.content }}
  {%- for call in message.tool_calls or [] %}<tool_call>{{ call.function.name }}
    {%- for name, value in call.function.arguments | items %} {{ name }}={{ value }}{% endfor -%}
  </tool_call>{% endfor %}<|im_end|>
{%- endfor %}{{ '<|im_start|>assistant ' if add_generation_prompt }})";

// Like DeepSeek-R1's, it opens the thinking and has no switch.
constexpr const char* kAlwaysThinkingTemplate =
    "<|im_start|>user {{ messages[0].content }}<|im_end|><|im_start|>assistant <think>";

constexpr const char* kOpenAiChat = "/v1/chat/completions";
constexpr const char* kOllamaChat = "/api/chat";

class ChatInputs : public RoutesTest {
 protected:
  ChatInputs() {
    static const std::vector<server::ServedModel> kModels = [] {
      const TemporaryFolder folder;
      std::vector<server::ServedModel> models = server::load_models(
          {write_generator(folder / "fussy", kChatContext, kFussyTemplate),
           write_generator(folder / "muser", kChatContext, kAlwaysThinkingTemplate)},
          {.low_bit = "sym_int8", .device = "cpu", .threads = 1});
      models.push_back(served_models()[0]);
      models.push_back(served_models()[1]);
      models.push_back(served_models()[2]);
      return models;
    }();
    routes_ = {kModels, {}};
  }

  // The fields are sent as they are written, since a parser here would round or refuse some.
  Answer send(const std::string& path, std::string_view model, std::string_view fields) const {
    return post(path, fmt::format(R"({{"model": "{}", "stream": false, "max_tokens": 1, {}}})",
                                  model, fields));
  }

  // The chat's prompt is `text` if it has as many tokens, and leaves them all in the cache.
  void expect_prompt(const std::string& path, std::string_view model, std::string_view fields,
                     const std::string& text) const {
    SCOPED_TRACE(fmt::format("{} {}", path, fields));
    static int calls = 0;
    const std::string salt = fmt::format(R"("cache_salt": "prompt {}", )", ++calls);
    const Answer answer = send(path, model, salt + std::string(fields));
    ASSERT_EQ(answer.status, 200) << answer.body;
    const Json raw =
        send("/v1/completions", model, salt + "\"prompt\": " + Json(text).dump()).json()["nybble"];
    EXPECT_EQ(answer.json()["nybble"]["prompt_tokens"], raw["prompt_tokens"]);
    EXPECT_EQ(raw["cached_tokens"], raw["prompt_tokens"].get<int>() - 1);
  }
};

std::string counting(std::string_view more = "", std::string_view reply = "One, two, three,") {
  return fmt::format(R"("messages": [{{"role": "user", "content": "Count"}},
                                     {{"role": "assistant", "content": "{}"{}}}])",
                     reply, more);
}

TEST_F(ChatInputs, ALastReplyIsContinuedByOllamaOrOnRequest) {
  const std::string asked = "<|im_start|>user Count<|im_end|><|im_start|>assistant ";
  const std::string open = asked + "One, two, three,";
  const std::string closed = open + "<|im_end|><|im_start|>assistant ";
  expect_prompt(kOllamaChat, "fussy", counting(), open);
  expect_prompt(kOllamaChat, "fussy", counting("", ""), asked);
  expect_prompt(kOllamaChat, "fussy", counting() + R"(, "continue_final_message": false)", closed);
  expect_prompt(kOpenAiChat, "fussy", counting(), closed);
  expect_prompt(kOpenAiChat, "fussy", counting(R"(, "prefix": false)"), closed);
  expect_prompt(kOpenAiChat, "fussy", counting() + R"(, "continue_final_message": true)", open);
  expect_prompt(kOpenAiChat, "fussy", counting(R"(, "prefix": true)"), open);
  expect_prompt(kOpenAiChat, "fussy", counting(R"(, "partial": true)"), open);

  const Answer refused = chat(R"("messages": [{"role": "user", "content": "A", "prefix": true}])");
  EXPECT_EQ(refused.json()["error"]["param"], "messages[0].prefix");
}

TEST_F(ChatInputs, MessagesThatTheTemplateRefusesAreMerged) {
  for (const char* path : {kOpenAiChat, kOllamaChat}) {
    expect_prompt(path, "fussy", R"("system": "A", "messages": [{"role": "system", "content": "B"},
        {"role": "user", "content": "C"}, {"role": "user", "content": "D"}])",
                  "<|im_start|>user A\n\nB\n\nC\n\nD<|im_end|><|im_start|>assistant ");
  }
}

std::string earlier_call(std::string_view arguments) {
  return fmt::format(R"("messages": [{{"role": "user", "content": "Hi"}}, {{"role": "assistant",
      "tool_calls": [{{"function": {{"name": "on", "arguments": {}}}}}]}},
      {{"role": "tool", "content": "done"}}])",
                     arguments);
}

TEST_F(ChatInputs, AnEarlierCallKeepsALongInteger) {
  const std::string text =
      "<|im_start|>user Hi<|im_end|><|im_start|>assistant <tool_call>on x=-123456789012345678901234"
      "</tool_call><|im_end|><|im_start|>tool done<|im_end|><|im_start|>assistant ";
  expect_prompt(kOllamaChat, "fussy", earlier_call(R"({"x": -123456789012345678901234})"), text);
  expect_prompt(kOpenAiChat, "fussy", earlier_call(R"("{\"x\": -123456789012345678901234}")"),
                text);
}

TEST_F(ChatInputs, AnEarlierCallThatWasCutOffGetsAnAnswer) {
  for (const char* path : {kOpenAiChat, kOllamaChat}) {
    const Answer answer = send(path, "fussy", earlier_call(R"("{\"city\": \"Par")"));
    EXPECT_EQ(answer.status, 200) << answer.body;
  }
}

TEST_F(ChatInputs, HalfAnEmojiIsTheReplacementCharacter) {
  for (const char* path : {kOpenAiChat, kOllamaChat}) {
    expect_prompt(path, "fussy", R"("messages": [{"role": "user", "content": "Hi \ud83d"}])",
                  "<|im_start|>user Hi \uFFFD<|im_end|><|im_start|>assistant ");
  }
}

TEST_F(ChatInputs, ThinkingIsTurnedOffUnderEachName) {
  const std::string hi = R"("messages": [{"role": "user", "content": "Hi"}], )";
  const std::string open = "<|im_start|>user Hi<|im_end|><|im_start|>assistant <think>";
  expect_prompt(kOllamaChat, "muser", hi + R"("think": true)", open);
  expect_prompt(kOllamaChat, "muser", hi + R"("think": false)", open + "\n</think>\n\n");
  expect_prompt("/api/generate", "muser", R"("prompt": "Hi", "think": false)",
                open + "\n</think>\n\n");
  for (const char* off :
       {R"("reasoning_effort": "none")", R"("enable_thinking": false)",
        R"("thinking": {"type": "disabled"})", R"("reasoning": {"enabled": false})",
        R"("chat_template_kwargs": {"enable_thinking": false})"}) {
    expect_prompt(kOpenAiChat, "muser", hi + off, open + "\n</think>\n\n");
  }
  expect_prompt(kOpenAiChat, "thinker", hi + R"("reasoning": {"effort": "low"})", open);

  const Json reply =
      send(kOllamaChat, "muser", hi + R"("think": false, "logit_bias": {"97": 100})").json();
  EXPECT_EQ(reply["message"], (Json{{"role", "assistant"}, {"content", "a"}}));
}

// The biases make a random model open a call and write ones for as long as it may.
TEST_F(ChatInputs, AStrictToolIsEnforcedAndItsLongIntegerIsExact) {
  const std::string ones(24, '1');
  for (const char* path : {kOpenAiChat, kOllamaChat}) {
    const Answer answer = post(path, fmt::format(R"({{"model": "endless", "stream": false,
        "max_tokens": 200, "temperature": 0, "parallel_tool_calls": false,
        "logit_bias": {{"258": 100, "49": 50}}, "messages": [{{"role": "user", "content": "Hi"}}],
        "tools": [{{"type": "function", "function": {{"name": "on", "strict": true, "parameters":
          {{"type": "object", "properties": {{"x": {{"const": {}}}}}, "required": ["x"],
            "additionalProperties": false}}}}}}]}})",
                                                 ones));
    EXPECT_THAT(answer.body, ::testing::ContainsRegex("x\\\\?\": ?" + ones + "[^0-9.e]"));
    EXPECT_THAT(answer.body, HasSubstr(R"("name":"on")"));
  }
}

}  // namespace
}  // namespace nybble::testing
