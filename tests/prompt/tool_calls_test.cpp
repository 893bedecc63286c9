#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "grammar/validation.h"
#include "prompt/chat_prompt.h"
#include "support/random_reply.h"
#include "tokenizer/built_in_templates.h"

namespace nybble::testing {
namespace {

using text::schema::Json;

constexpr const char* kTwoTools = R"([
  {"type": "function", "function": {"name": "get", "parameters": {"type": "object", "properties": {
    "city": {"type": "string", "maxLength": 9}, "days": {"type": "integer", "minimum": 1, "maximum": 9},
    "tags": {"type": "array", "items": {"type": "string"}}, "note": {"type": ["string", "null"]}},
    "required": ["city"]}}},
  {"name": "get_time"}])";

// A template that prints `call` for each call c, or only `hint` if it has no place for them.
std::string template_with(const std::string& call, const std::string& hint = "") {
  return "{{ tools | tojson }}" + hint +
         "{% for m in messages %}({{ m.role }}){{ m.content }}{% for t in m.tool_calls or [] %}"
         "{% set c = t.function %}" +
         call + "{% endfor %}{% endfor %}";
}

struct Dialect {
  const char* name;
  std::string source;
  std::string calls;  // get(city="12", days=3), then get_time()
};

std::vector<Dialect> dialects() {
  const std::string arguments = R"({"city": "12", "days": 3})";
  const std::string first = R"({"name": "get", "arguments": )" + arguments + "}";
  const std::string second = R"({"arguments": "{}", "name": "get_time"})";
  return {
      {"hermes", template_with("<tool_call>{{ c | tojson }}</tool_call>"),
       "<tool_call>\n" + first + "\n</tool_call>\n<tool_call>" + second + "</tool_call>"},
      {"qwen_tags", template_with("<tool_call><function={{ c.name }}><parameter="),
       "<tool_call>\n<function=get>\n<parameter=city>\n12\n</parameter>\n<parameter=days>\n3\n"
       "</parameter>\n</function>\n</tool_call>\n<tool_call>\n<function=get_time>\n</function>"},
      {"glm_tags", template_with("<tool_call>{{ c.name }}<arg_key>"),
       "<tool_call>get\n<arg_key>city</arg_key>\n<arg_value>12</arg_value><arg_key>days</arg_key>"
       "<arg_value>3</arg_value>\n</tool_call><tool_call>get_time</tool_call>"},
      {"llama",
       template_with(R"({"name": "{{ c.name }}", "parameters": {{ c.arguments | tojson }}})"),
       R"(<|python_tag|>{"type": "function", "name": "get", "parameters": )" + arguments + "}; " +
           second},
      {"mistral_list", template_with("[TOOL_CALLS][{{ c | tojson }}]"),
       "[TOOL_CALLS] [" + first + ", " + second + "]"},
      {"mistral_11", template_with("[TOOL_CALLS]{{ c.name }}[CALL_ID][ARGS]"),
       "[TOOL_CALLS]get[CALL_ID]a1b2c3d4e[ARGS]" + arguments + "[TOOL_CALLS]get_time[ARGS]{}"},
      {"mistral_13", template_with("[TOOL_CALLS]{{ c.name }}[ARGS]"),
       "[TOOL_CALLS]get[ARGS]" + arguments + "[TOOL_CALLS]get_time[ARGS]{}"},
      {"phi",
       "{% for m in messages %}{{ m.content }}{% if m.tools %}{{ m.tools + '<|/tool|>' }}{% endif "
       "%}{% endfor %}",
       "<|tool_call|>[" + first + "," + second + "]<|/tool_call|>"},
      {"smollm3", "{{ xml_tools }}<tool_call>{% for m in messages %}{{ m.content }}{% endfor %}",
       "<tool_call>" + first + "</tool_call><tool_call>" + second + "</tool_call>"},
      {"glm4", text::built_in_template(text::Family::glm4),
       "get\n" + arguments + "<|assistant|>get_time \n{}"},
  };
}

text::ChatTemplate template_of(const std::string& source) {
  return text::ChatTemplate::from({.origin = "the test", .sources = {{"default", source}}}).value();
}

struct Split {
  std::string text;
  std::string reasoning;
  Json calls = Json::array();  // [name, arguments]

  bool operator==(const Split&) const = default;
};

void PrintTo(const Split& split, std::ostream* out) {  // NOLINT(readability-identifier-naming)
  *out << Json::array({split.text, split.reasoning, split.calls});
}

class ToolCalls : public ::testing::TestWithParam<Dialect> {
 protected:
  Split split_pieces(text::ReplySplitter& splitter, const std::vector<std::string>& pieces) {
    Split result;
    Event event;
    for (const std::string& piece : pieces) splitter.push(piece, false, result.text, event);
    splitter.push("", true, result.text, event);
    result.reasoning = event.reasoning;
    for (const ToolCallPiece& call : event.tool_calls) {
      EXPECT_EQ(call.index, result.calls.size());
      result.calls.push_back(Json::array({call.name, Json::parse(call.arguments)}));
    }
    return result;
  }

  // Checks that cutting the reply, which is ASCII, changes nothing.
  Split split(const std::string& reply) {
    const text::ReplyPlan plan = planner_.plan(request_, {});
    const auto cut = [&](std::size_t longest) {
      std::vector<std::string> pieces;
      for (std::size_t at = 0; at < reply.size(); at += pieces.back().size()) {
        pieces.push_back(reply.substr(at, 1 + random_() % longest));
      }
      text::ReplySplitter splitter = *plan.splitter;
      return split_pieces(splitter, pieces);
    };
    Split whole = cut(1 << 30);
    for (const std::size_t longest : {1, 4, 30}) EXPECT_EQ(cut(longest), whole) << reply;
    return whole;
  }

  std::vector<TokenId> tokens_of(std::string_view bytes) {
    std::vector<TokenId> tokens;
    for (const unsigned char byte : bytes) tokens.push_back(byte);
    return tokens;
  }

  // A random reply within the request's constraint, which begins with `start`.
  std::optional<Split> generate(const std::string& start = "") {
    const text::ReplyPlan plan = planner_.plan(request_, {kEndOfReply});
    for (const TokenId token : tokens_of(start)) plan.constraint->advance(token);
    const auto reply = random_reply(*plan.constraint, tokenizer_.size(), random_, 1500);
    if (!reply) return std::nullopt;
    std::vector<std::string> pieces{start};
    for (const TokenId token : *reply) plan.detokenizer->push(token, pieces.emplace_back());
    return split_pieces(*plan.splitter, pieces);
  }

  const std::string& calls_ = GetParam().calls;
  const Json expected_ = Json::parse(R"([["get", {"city": "12", "days": 3}], ["get_time", {}]])");
  text::Tokenizer tokenizer_ = straddling_tokenizer();
  text::ChatTemplate template_ = template_of(GetParam().source);
  text::ReplyPlanner planner_{tokenizer_, template_, static_cast<int>(tokenizer_.size())};
  Request request_{.tools = kTwoTools, .split_reasoning = true};
  std::mt19937 random_{1};
};

TEST_P(ToolCalls, AreSplitFromTextAndReasoning) {
  EXPECT_EQ(split(calls_), (Split{"", "", expected_}));
  EXPECT_EQ(split("\n<think>\nNot " + calls_ + "\n</think>\n\n" + calls_ + "\n"),
            (Split{"", "Not " + calls_, expected_}));
  if (!calls_.starts_with("get")) {
    EXPECT_EQ(split(" I'll look.\n" + calls_), (Split{" I'll look.", "", expected_}));
  }
  request_.prompt = tokens_of("<think>\n");
  EXPECT_EQ(split("Hm.</think> So <think>x</think> "), (Split{"So <think>x</think> ", "Hm."}));
  EXPECT_EQ(split("Cut </thi"), (Split{"", "Cut </thi"}));
  request_ = {.tools = kTwoTools, .parallel_tool_calls = false};
  EXPECT_EQ(split("<think> a </think>" + calls_),
            (Split{"<think> a </think>", "", Json::array({expected_[0]})}));
}

TEST_P(ToolCalls, ThatAreCutOffOrMalformedStayText) {
  for (std::size_t size = 0; size < calls_.find('3', calls_.find("days")) + 1; size += 3) {
    EXPECT_EQ(split(calls_.substr(0, size)), Split{calls_.substr(0, size)});
  }
  std::string unknown = calls_;
  for (std::size_t at = 0; (at = unknown.find("get")) != std::string::npos;) unknown[at] = 's';
  EXPECT_EQ(split(unknown), Split{unknown});
  for (int round = 0; round < 40; ++round) {
    std::string damaged = calls_;
    const std::size_t at = random_() % damaged.size();
    damaged.replace(at, random_() % 3,
                    round % 4 == 0 ? std::string(300, 'x')
                                   : calls_.substr(random_() % calls_.size(), random_() % 12));
    if (const Split result = split(damaged); result.calls.empty()) {
      EXPECT_EQ(result.text, damaged);
    }
  }
}

TEST_P(ToolCalls, ThatEndUnclosedThinkingCount) {
  if (calls_.starts_with("get")) return;  // such a call can only start a reply
  EXPECT_EQ(split("<think>Hm.\n" + calls_ + "\n"), (Split{"", "Hm.", expected_}));
  EXPECT_EQ(split("<think>Hm.\n" + calls_ + " Or not."),
            (Split{"", "Hm.\n" + calls_ + " Or not."}));
}

TEST_P(ToolCalls, ThatAreRequiredFitTheirSchemas) {
  request_.require_tool_call = true;
  const Json schema = Json::parse(kTwoTools)[0]["function"]["parameters"];
  text::schema::Budget budget("the test");
  text::schema::Document document(schema, "the test", budget);
  int checked = 0;
  for (int round = 0; round < 16; ++round) {
    const std::optional<Split> result = generate();
    if (!result) continue;
    EXPECT_EQ(result->text, "");
    EXPECT_FALSE(result->calls.empty());
    for (const Json& call : result->calls) {
      EXPECT_TRUE(call[0] == "get" ? admits({&schema}, call[1], document) : call[1].empty())
          << call;
      ++checked;
    }
  }
  EXPECT_GE(checked, 6);
}

TEST_P(ToolCalls, OfAStrictToolFitOnceTheyAreBegun) {
  request_.tools = R"([{"name": "get", "strict": true, "parameters":
    {"properties": {"days": {"const": 3}}, "required": ["days"]}}])";
  const std::size_t name_end = calls_.find("get") + (calls_.starts_with("get") ? 4 : 3);
  const Split result = generate(calls_.substr(0, name_end)).value();
  ASSERT_FALSE(result.calls.empty()) << result.text;
  for (const Json& call : result.calls) EXPECT_EQ(call, Json::parse(R"(["get", {"days": 3}])"));
}

TEST_P(ToolCalls, OrElseTheAnswerFitsTheSchema) {
  request_.json_schema = R"({"enum": [7]})";
  request_.prompt = tokens_of("<think>");
  request_.split_reasoning = request_.parallel_tool_calls = false;
  request_.tools = R"([{"name": "get", "parameters": {"$dynamicRef": "#a"}}])";
  int finished = 0;
  for (int round = 0; round < 6; ++round) {
    const std::optional<Split> result = generate();
    if (!result) continue;
    EXPECT_EQ(result->text, result->calls.empty() ? "7" : "");
    ++finished;
  }
  EXPECT_GE(finished, 3);
  request_.require_tool_call = true;
  EXPECT_THAT([&] { generate(); },
              ::testing::ThrowsMessage<Error>(::testing::HasSubstr("tool get at #: $dynamicRef")));
}

TEST_P(ToolCalls, GoBackIntoThePrompt) {
  Json conversation = Json::parse(R"({"messages": [{"role": "user", "content": "Hi"},
    {"role": "assistant", "content": null, "tool_calls": [
      {"id": "call_1", "type": "function", "function": {"name": "earlier", "arguments": "{\"a\": 1}"}}]},
    {"role": "tool", "tool_call_id": "call_1", "content": [{"type": "text", "text": "sunny"}]}]})");
  conversation["tools"] = Json::parse(kTwoTools);
  conversation["adapt_tools"] = true;
  const text::MarkedText prompt = text::render_prompt(template_, conversation);
  for (const char* word : {"get_time", "earlier", "sunny"})
    EXPECT_THAT(prompt.text, ::testing::HasSubstr(word));
  if (const std::size_t at = prompt.text.find("<|tool_call|>"); at != std::string::npos) {
    for (const text::ByteRange range : prompt.quoted)
      EXPECT_FALSE(range.begin <= at && at < range.end);
  }
}

INSTANTIATE_TEST_SUITE_P(Formats, ToolCalls, ::testing::ValuesIn(dialects()),
                         [](const auto& each) { return each.param.name; });

TEST(ATemplateWithoutTools, DropsThemAndRefusesOnlyARequestForCalls) {
  const text::ChatTemplate plain =
      template_of("{% for m in messages %}({{ m.role }}){{ m.content }}{% endfor %}");
  Json conversation = Json::parse(R"({"messages": [{"role": "user", "content": "Hi"},
    {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "get"}}]},
    {"role": "tool", "content": "dry"}], "adapt_tools": true, "adapt_messages": false})");
  EXPECT_EQ(text::render_prompt(plain, conversation).text, "(user)Hi(assistant)(tool)dry");
  conversation["tools"] = Json::parse(kTwoTools);
  EXPECT_EQ(text::render_prompt(plain, conversation).text, "(user)Hi(assistant)(tool)dry");

  const text::ReplyPlanner planner(straddling_tokenizer(), plain, 1);
  EXPECT_THAT([&] { planner.plan({.tools = kTwoTools}, {}); },
              ::testing::ThrowsMessage<Error>(::testing::HasSubstr("no place for tools")));
}

TEST(TaggedArguments, TakeTheirTypesFromTheSchema) {
  const text::Tokenizer tokenizer = straddling_tokenizer();
  const text::ReplyPlanner planner(tokenizer, template_of(dialects()[1].source), 1);
  const auto plan =
      planner.plan({.tools = R"([{"name": "f", "parameters": {"if": {}, "properties": {
    "s": {"type": "string"}, "b": {"type": "boolean"}, "n": {"type": ["string", "null"]},
    "m": {"type": ["string", "null"]}, "l": {"type": "array", "contains": {}}}}}])"},
                   {});
  std::string text;
  Event event;
  plan.splitter->push(
      "<tool_call><function=f><parameter=s>\n {\"a\": 1}\n\n</parameter>"
      "<parameter=b>True</parameter><parameter=n>None</parameter><parameter=m>5</parameter>"
      "<parameter=l>[\"</parameter>\"]</parameter></function></tool_call>",
      false, text, event);
  ASSERT_EQ(event.tool_calls.size(), 1);
  EXPECT_EQ(event.tool_calls[0].arguments,
            R"({"s": " {\"a\": 1}\n", "b": true, "n": null, "m": "5", "l": ["</parameter>"]})");
}

class TaggedCalls : public ToolCalls {};

TEST_P(TaggedCalls, KeepValuesThatQuoteTagsWithinALine) {
  const std::vector<std::string> words = {"<tool_call>",
                                          "</tool_call>",
                                          "<function=get>",
                                          "</function>",
                                          "<parameter=x>",
                                          "<parameter=days>",
                                          "</parameter>",
                                          "<think>",
                                          "</think>",
                                          "[1]",
                                          " and ",
                                          "<parameter=city>",
                                          "<",
                                          "word"};
  for (int round = 0; round < 150; ++round) {
    std::string value = "a";
    for (int count = 0; count < 4; ++count) value += words[random_() % words.size()] + " b";
    const std::string call = "<tool_call>\n<function=get>\n<parameter=city>\n" + value +
                             "\n</parameter>\n<parameter=days>\n3\n</parameter>\n</function>\n"
                             "</tool_call>\n";
    const Json one = Json::array({"get", {{"city", value}, {"days", 3}}});
    EXPECT_EQ(split(call + call + "Done."), (Split{"Done.", "", Json::array({one, one})}));
  }
}

INSTANTIATE_TEST_SUITE_P(Qwen, TaggedCalls, ::testing::Values(dialects()[1]));

}  // namespace
}  // namespace nybble::testing
