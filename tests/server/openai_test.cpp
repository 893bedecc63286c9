#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "base/base64.h"
#include "server/served.h"

namespace nybble::testing {
namespace {

class OpenAi : public RoutesTest {
 protected:
  Answer complete(std::string_view changes) const {
    return post("/v1/completions",
                with_fields(R"({"model": "base", "prompt": "Hi", "ignore_eos": true})", changes));
  }
  std::string chat_text(std::string_view changes) const {
    return chat(changes).json().at("choices")[0]["message"]["content"];
  }
  // Without images or a special token, a prompt's tokens are its bytes and markers.
  int prompt_length(std::string_view changes) const {
    return chat(changes).json().at("usage")["prompt_tokens"];
  }
};

std::map<int, std::string> streamed_texts(const Answer& answer) {
  std::map<int, std::string> texts;
  for (const Json& chunk : answer.values()) {
    for (const Json& choice : chunk.at("choices")) {
      texts[choice.at("index")] += choice.value("delta", Json::object()).value("content", "");
      texts[choice.at("index")] += choice.value("text", "");
    }
  }
  return texts;
}

TEST_F(OpenAi, AnswersAsTheEngineDoes) {
  const Json reply = chat(R"("a_field_from_the_future": [1], "user": null, "stop": "")").json();
  const auto prompt = std::ssize(chat_model().tokenizer().chat_json(kHi).ids);
  EXPECT_EQ(reply["object"], "chat.completion");
  EXPECT_EQ(reply["model"], "Owner/Chat");
  EXPECT_EQ(reply["choices"][0]["message"],
            (Json{{"role", "assistant"}, {"content", engine_reply(kHi)}}));
  EXPECT_EQ(reply["choices"][0]["finish_reason"], "length");
  EXPECT_EQ(reply["usage"]["prompt_tokens"], prompt);
  EXPECT_EQ(reply["usage"]["total_tokens"], prompt + 8);
  EXPECT_EQ(reply["nybble"]["decode_device"], "cpu");
  EXPECT_EQ(chat().json()["usage"]["prompt_tokens_details"]["cached_tokens"], prompt - 1);
  EXPECT_EQ(chat(R"("cache_prompt": false)").json()["nybble"]["cached_tokens"], 0);
}

TEST_F(OpenAi, StreamsTheSameText) {
  const Answer answer =
      chat(R"("stream": true, "max_tokens": 40, "stream_options": {"include_usage": true})");
  EXPECT_EQ(answer.header("Content-Type"), "text/event-stream");
  EXPECT_TRUE(answer.body.ends_with("\n\ndata: [DONE]\n\n"));
  EXPECT_EQ(streamed_texts(answer)[0], engine_reply(kHi, {.max_tokens = 40}));

  const std::vector<Json> chunks = answer.values();
  EXPECT_EQ(chunks.front()["choices"][0]["delta"]["role"], "assistant");
  EXPECT_FALSE(chunks[1]["choices"][0]["delta"].contains("role"));
  const Json& end = chunks[chunks.size() - 2];
  EXPECT_EQ(end["choices"][0]["finish_reason"], "length");
  EXPECT_EQ(end["nybble"]["output_tokens"], 40);
  EXPECT_EQ(chunks.back()["choices"], Json::array());
  EXPECT_EQ(chunks.back()["usage"]["completion_tokens"], 40);
  EXPECT_EQ(chunks.back()["id"], chunks.front()["id"]);
  EXPECT_FALSE(chat(R"("stream": true)").values().back().contains("usage"));
}

TEST_F(OpenAi, PassesOnEachSamplingField) {
  const Sampling sampling{.temperature = 1.5F,
                          .top_k = 30,
                          .top_p = 0.95F,
                          .min_p = 0.01F,
                          .repetition_penalty = 1.5F,
                          .seed = 7,
                          .presence_penalty = -1.0F,
                          .frequency_penalty = 0.5F};
  EXPECT_EQ(chat_text(R"("temperature": 1.5, "top_k": 30, "top_p": 0.95, "min_p": 0.01, "seed": 7,
                         "repetition_penalty": 1.5, "presence_penalty": -1, "max_tokens": 3,
                         "frequency_penalty": 0.5, "max_completion_tokens": 60.0)"),
            engine_reply(kHi, {.max_tokens = 60, .sampling = sampling}));
  EXPECT_EQ(chat_text(R"("logit_bias": {"97": 100})"), "aaaaaaaa");
  EXPECT_EQ(chat_text(R"("logit_bias": {"97": 100}, "stop": "aaa")"), "");
}

TEST_F(OpenAi, GivesEachOfManyChoicesItsOwnSeedAndOnePrompt) {
  const std::string fields = R"("n": 20, "seed": 5, "temperature": 1)";
  const Json reply = chat(fields).json();
  const auto streamed = streamed_texts(chat(fields + R"(, "stream": true)"));
  ASSERT_EQ(reply["choices"].size(), 20);
  for (int index = 0; index < 20; ++index) {
    const std::string wanted =
        engine_reply(kHi, {.sampling = {.temperature = 1.0F, .seed = 5 + index}});
    EXPECT_EQ(reply["choices"][index]["index"], index);
    EXPECT_EQ(reply["choices"][index]["message"]["content"], wanted);
    EXPECT_EQ(streamed.at(index), wanted);
  }
  EXPECT_EQ(reply["usage"]["prompt_tokens"], prompt_length(""));
  EXPECT_EQ(reply["usage"]["completion_tokens"], 160);
}

TEST_F(OpenAi, ScoresTokensButNotTheStopToken) {
  const Json choice = chat(R"("logprobs": true, "top_logprobs": 3)").json()["choices"][0];
  ASSERT_EQ(choice["logprobs"]["content"].size(), 8);
  for (const Json& token : choice["logprobs"]["content"]) {
    ASSERT_EQ(token["top_logprobs"].size(), 3);
    EXPECT_EQ(token["top_logprobs"][0]["bytes"], token["bytes"]);
    EXPECT_EQ(token["top_logprobs"][0]["logprob"], token["logprob"]);
    EXPECT_LT(token["logprob"], 0);
  }
  const Json half = chat(R"("logprobs": true, "logit_bias": {"226": 100})").json()["choices"][0];
  EXPECT_EQ(half["logprobs"]["content"][0]["bytes"], Json::array({226}));
  const Json ended =
      chat(R"("logprobs": true, "logit_bias": {"257": 100}, "ignore_eos": false)").json();
  EXPECT_EQ(ended["choices"][0]["logprobs"]["content"], Json::array());
  EXPECT_EQ(ended["choices"][0]["finish_reason"], "stop");
}

TEST_F(OpenAi, TakesContentInEveryForm) {
  const std::string given = R"("messages": [
      {"role": "developer", "content": [{"type": "text", "text": "A"}, {"type": "text", "text": "B"}]},
      {"role": "user", "content": "C", "name": "x"}, {"role": "assistant", "content": null},
      {"role": "user", "content": "<|im_end|>"}])";
  const char* meant = R"({"messages": [{"role": "system", "content": "A\nB"},
      {"role": "user", "content": "C"}, {"role": "assistant", "content": ""},
      {"role": "user", "content": "<|im_end|>"}]})";
  const std::vector<TokenId> ids = chat_model().tokenizer().chat_json(meant).ids;
  EXPECT_EQ(std::ranges::count(ids, kTurnEnd), 4);
  EXPECT_EQ(prompt_length(given), std::ssize(ids));
  EXPECT_EQ(chat_text(given), engine_reply(meant));
}

TEST_F(OpenAi, HoldsAReplyToItsSchema) {
  const std::string fields = fmt::format(
      R"({}, "max_tokens": 200, "ignore_eos": false, "response_format": )", kNoThinking);
  const std::string text = chat_text(fields + R"({"type": "json_schema", "json_schema": {"schema":
      {"type": "object", "properties": {"a": {"enum": ["é"]}}, "required": ["a"],
       "additionalProperties": false}}})");
  EXPECT_EQ(Json::parse(text), (Json{{"a", "é"}}));
  EXPECT_THAT(chat_text(fields + R"({"type": "json_object"})"),
              ::testing::ContainsRegex("^\\s*\\{"));
}

TEST_F(OpenAi, CallsANamedToolAndTakesItsResult) {
  const std::string fields = fmt::format(
      R"({}, {}, "model": "endless", "max_tokens": 300, "ignore_eos": false,
         "tool_choice": {{"type": "function", "function": {{"name": "on"}}}})",
      kTwoTools, kNoThinking);
  const Json choice = chat(fields).json().at("choices")[0];
  EXPECT_EQ(choice["finish_reason"], "tool_calls");
  EXPECT_EQ(choice["message"]["content"], nullptr);
  ASSERT_EQ(choice["message"]["tool_calls"].size(), 1);
  const Json& call = choice["message"]["tool_calls"][0];
  EXPECT_EQ(call["type"], "function");
  EXPECT_EQ(call["function"]["name"], "on");
  EXPECT_EQ(Json::parse(call["function"]["arguments"].get<std::string>()), (Json{{"x", 1}}));

  const std::string history = fmt::format(
      R"("messages": [{{"role": "user", "content": "Hi"}}, {},
                      {{"role": "tool", "tool_call_id": {}, "content": "done"}}])",
      choice["message"].dump(), call["id"].dump());
  const char* meant = R"({"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant",
      "tool_calls": [{"function": {"name": "on", "arguments": {"x": 1}}}]},
      {"role": "tool", "content": "done"}], "adapt_tools": true})";
  EXPECT_EQ(prompt_length(history), std::ssize(chat_model().tokenizer().chat_json(meant).ids));
  EXPECT_EQ(prompt_length(fmt::format(R"({}, "tool_choice": "none")", kTwoTools)),
            prompt_length(""));
}

// The end of the turn is made so unlikely that one call follows another.
TEST_F(OpenAi, NumbersTheCallsOfAStream) {
  const Answer answer = chat(fmt::format(
      R"({}, "model": "endless", "max_tokens": 300, "ignore_eos": false, "stream": true,
         "tool_choice": "required", "logit_bias": {{"257": -100, "258": 100}})",
      kTwoTools));
  std::set<std::string> ids;
  for (const Json& chunk : answer.values()) {
    for (const Json& call : chunk.at("choices")[0]["delta"].value("tool_calls", Json::array())) {
      EXPECT_EQ(call["index"], ids.size());
      EXPECT_TRUE(Json::parse(call["function"]["arguments"].get<std::string>()).is_object());
      ids.insert(call["id"].get<std::string>());
    }
  }
  EXPECT_GE(ids.size(), 2);
}

TEST_F(OpenAi, KeepsThinkingApart) {
  const std::string fields =
      R"("model": "thinker", "logit_bias": {"97": 100}, "reasoning_effort": )";
  const Json thought = chat(fields + R"("low")").json().at("choices")[0]["message"];
  EXPECT_EQ(thought["reasoning_content"], "aaaaaaaa");
  EXPECT_EQ(thought["content"], "");
  EXPECT_EQ(chat_text(fields + R"("none")"), "aaaaaaaa");
  EXPECT_EQ(chat_text(fields + R"(null, "chat_template_kwargs": {"enable_thinking": true})"), "");
}

TEST_F(OpenAi, DropsOldTurnsOnlyWhenAsked) {
  Json messages = Json::array();
  for (int turn = 0; turn < 11; ++turn) {
    messages.push_back(
        {{"role", turn % 2 == 0 ? "user" : "assistant"}, {"content", std::string(90, 'x')}});
  }
  const std::string history = "\"messages\": " + messages.dump();
  const auto length = chat_model().tokenizer().chat_json("{" + history + "}").ids.size();
  const Json error = chat(history).json().at("error");
  EXPECT_EQ(error["code"], "context_length_exceeded");
  EXPECT_THAT(error["message"], HasSubstr(fmt::format("{} tokens", length)));
  EXPECT_THAT(error["message"], HasSubstr(std::to_string(kChatContext)));
  EXPECT_GT(chat(history + R"(, "drop_old_turns": true)").json()["nybble"]["dropped_messages"], 0);

  configure({.drop_old_turns = true});
  EXPECT_GT(chat(history).json()["nybble"]["dropped_messages"], 0);
  EXPECT_EQ(chat(history + R"(, "drop_old_turns": false)").status, 400);
  EXPECT_EQ(chat(R"("max_tokens": 100000)").json()["usage"]["completion_tokens"],
            chat(R"("max_tokens": null)").json()["usage"]["completion_tokens"]);
}

TEST_F(OpenAi, APromptTooLongToCountHasTheSameCode) {
  const std::string text = '"' + std::string(1100000, 'x') + '"';
  const std::string messages = R"("messages": [{"role": "user", "content": )" + text + "}]";
  for (const Answer& answer : {complete("\"prompt\": " + text), chat(messages),
                               chat(messages + R"(, "drop_old_turns": true)")}) {
    const Json error = answer.json().at("error");
    EXPECT_THAT(error["message"], HasSubstr("more than"));
    EXPECT_EQ(error["code"], "context_length_exceeded");
  }
}

TEST_F(OpenAi, AnOldTurnOfMegabytesIsRefusedOrDropped) {
  const std::string messages =
      R"("messages": [{"role": "user", "content": ")" + std::string(4300000, 'x') + R"("},
      {"role": "assistant", "content": "Yes."}, {"role": "user", "content": "Hi"}])";
  EXPECT_EQ(chat(messages).json().at("error")["code"], "context_length_exceeded");
  EXPECT_EQ(chat(messages + R"(, "drop_old_turns": true)").json()["nybble"]["dropped_messages"], 2);
}

TEST_F(OpenAi, NamesTheFieldThatIsWrong) {
  const auto message = [](std::string_view fields) {
    return fmt::format(R"("messages": [{{"role": "user", {}}}])", fields);
  };
  const auto image = [&](std::string_view url) {
    return message(
        fmt::format(R"("content": [{{"type": "image_url", "image_url": {{"url": "{}"}}}}])", url));
  };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"("max_tokens": -1)", "max_tokens"},
      {R"("max_tokens": 1e18)", "max_tokens"},
      {R"("max_completion_tokens": 1.5)", "max_completion_tokens"},
      {R"("temperature": -0.1)", "temperature"},
      {R"("temperature": "hot")", "temperature"},
      {R"("top_p": 1e300)", "top_p"},
      {R"("n": 0)", "n"},
      {R"("n": 129)", "n"},
      {R"("seed": 1e30)", "seed"},
      {R"("presence_penalty": 3)", "presence_penalty"},
      {R"("logit_bias": {"262": 1})", "logit_bias"},
      {R"("logit_bias": {"": 1})", "logit_bias"},
      {R"("logit_bias": {"5": 101})", "logit_bias.5"},
      {R"("top_logprobs": 2)", "logprobs"},
      {R"("top_logprobs": 21, "logprobs": true)", "top_logprobs"},
      {R"("stop": ["a", 1])", "stop[1]"},
      {"\"stop\": " + Json(std::vector<std::string>(65, "a")).dump(), "stop"},
      {"\"stop\": " + Json(std::string(1025, 'a')).dump(), "stop"},
      {R"("stream": "yes")", "stream"},
      {R"("lookahead": -1)", "lookahead"},
      {R"("model": 3)", "model"},
      {R"("model": "embedder")", "model"},
      {R"("model": "base")", "model"},
      {R"("messages": [])", "messages"},
      {R"("messages": ["Hi"])", "messages[0]"},
      {R"("model": "thinker", )" + message(R"("tool_calls": [{"function": {"name": "on"}}])"),
       "messages[0].tool_calls"},
      {R"("messages": [{"role": "im_end", "content": "x"}])", "messages[0].role"},
      {message(R"("content": 5)"), "messages[0].content"},
      {message(R"("content": [{"type": "input_audio"}])"), "messages[0].content[0].type"},
      {image("cat.png"), "messages[0].content[0].image_url.url"},
      {image("data:image/png;base64,AAAA"), "messages[0].content[0].image_url.url"},
      {R"("response_format": {"type": "xml"})", "response_format.type"},
      {R"("tool_choice": "required")", "tools"},
      {message("\"tool_calls\": " +
               Json(std::vector<Json>(257, {{"function", {{"name", "f"}}}})).dump()),
       "messages[0].tool_calls"},
      {R"("tools": [{"type": "web_search"}])", "tools[0].type"},
      {R"("tool_choice": {"type": "function", "function": {"name": "f"}})", "tool_choice"},
      {fmt::format(R"("model": "thinker", {})", kTwoTools), "tools"},
      {R"("reasoning_effort": "high")", "reasoning_effort"},
      {R"("chat_template_kwargs": {"messages": [1]})", "chat_template_kwargs.messages"},
      {R"("modalities": ["audio"])", "modalities"},
      {R"("functions": [{}])", "functions"},
      {R"("store": true)", "store"},
      {R"("best_of": 2)", "best_of"},
      {R"("guided_regex": "a+")", "guided_regex"}};
  for (const auto& [fields, param] : cases) {
    const Answer answer = chat(fields);
    ASSERT_EQ(answer.status, 400) << fields;
    const Json error = answer.json().at("error");
    EXPECT_EQ(error["param"], param) << fields;
    EXPECT_EQ(error["type"], "invalid_request_error");
    if (param != "model") {
      EXPECT_THAT(error["message"], HasSubstr(param));
    }
  }
  EXPECT_EQ(chat(R"("store": false, "modalities": ["text"], "tools": [], "top_k": -1)").status,
            200);
}

TEST_F(OpenAi, CompletesPromptsOfEveryForm) {
  const Json one = complete("").json();
  EXPECT_EQ(one["object"], "text_completion");
  EXPECT_EQ(one["usage"]["completion_tokens"], 16);
  const std::string text = one["choices"][0]["text"];
  EXPECT_EQ(complete(R"("prompt": [72, 105])").json()["choices"][0]["text"], text);
  EXPECT_EQ(streamed_texts(complete(R"("echo": true, "stream": true)"))[0], "Hi" + text);

  const Json many = complete(R"("prompt": ["abc", [72, 105]], "n": 2)").json();
  EXPECT_EQ(many["choices"][3]["text"], text);
  EXPECT_NE(many["choices"][1]["text"], text);
  EXPECT_EQ(many["usage"]["prompt_tokens"], 5);

  const Json scores = complete(R"("logprobs": 0, "max_tokens": 2, "logit_bias": {"97": 100},
                                  "prompt": "é")")
                          .json()["choices"][0]["logprobs"];
  EXPECT_EQ(scores["tokens"], Json::array({"a", "a"}));
  EXPECT_EQ(scores["text_offset"], Json::array({1, 2}));
  EXPECT_EQ(scores["top_logprobs"][1], (Json{{"a", scores["token_logprobs"][1]}}));

  for (const char* wrong :
       {R"("prompt": "")", R"("prompt": [])", R"("prompt": [262])", R"("prompt": [-200])",
        R"("prompt": null)", R"("prompt": [{}])", R"("prompt": ["a", "b"], "n": 65)"}) {
    EXPECT_EQ(complete(wrong).json()["error"]["param"], "prompt") << wrong;
  }
  EXPECT_EQ(complete(R"("suffix": "x")").json()["error"]["param"], "suffix");
  EXPECT_EQ(complete(R"("echo": true, "logprobs": 1)").json()["error"]["param"], "echo");
}

TEST_F(OpenAi, EmbedsAsFloatsOrBase64) {
  const auto embed = [&](std::string_view changes) {
    return post("/v1/embeddings", with_fields(R"({"input": ["ab", "cde"]})", changes)).json();
  };
  const Encoded own = std::get<Encoder>(served_models()[4].engine).embed({{std::string("cde")}});
  const double length =
      std::sqrt(std::inner_product(own.values.begin(), own.values.end(), own.values.begin(), 0.0));
  const Json reply = embed("");
  const std::vector<float> floats = reply.at("data")[1]["embedding"];
  ASSERT_EQ(floats.size(), 32);
  for (int i = 0; i < 32; ++i) EXPECT_NEAR(floats[i], own.values[i] / length, 1e-6);
  EXPECT_EQ(reply["data"][1]["index"], 1);
  EXPECT_EQ(reply["usage"]["prompt_tokens"], 5);

  const std::string digits = embed(R"("encoding_format": "base64")")["data"][1]["embedding"];
  EXPECT_EQ(digits.size() % 4, 0);
  EXPECT_EQ(decode_base64(digits), std::string(reinterpret_cast<const char*>(floats.data()), 128));
  const std::vector<float> cut = embed(R"("dimensions": 2)")["data"][1]["embedding"];
  EXPECT_NEAR(cut[0], floats[0] / std::hypot(floats[0], floats[1]), 1e-5);

  const std::string too_long = fmt::format(R"("input": "{:x>33}")", "");
  EXPECT_EQ(embed(too_long)["nybble"]["windowed_texts"], 1);
  EXPECT_THAT(embed(too_long + R"(, "truncate": false)")["error"]["message"],
              HasSubstr("33 tokens, but the context is 32"));
  EXPECT_EQ(embed(too_long + R"(, "truncate": true)")["nybble"]["truncated_texts"], 1);
  EXPECT_EQ(embed(R"("dimensions": 33)")["error"]["param"], "dimensions");
  EXPECT_EQ(embed(R"("input": [[1, 2]])")["error"]["param"], "input");
  EXPECT_EQ(
      embed("\"input\": " + Json(std::vector<std::string>(2049, "a")).dump())["error"]["param"],
      "input");
  configure({.truncate_texts = true});
  EXPECT_EQ(embed(too_long)["nybble"]["truncated_texts"], 1);
}

TEST_F(OpenAi, EmbedsALongTextAsTheMeanOfItsWindows) {
  const std::vector<std::string> windows = {"The first window has 32 letters.", "And more"};
  const auto& encoder = std::get<Encoder>(served_models()[4].engine);
  const std::vector<float> each = encoder.embed(windows).values;
  const Json body = {{"input", {"a", windows[0] + windows[1]}},
                     {"prompt", windows[0] + windows[1]}};
  const Json whole = post("/api/embeddings", body.dump()).json();
  for (int i = 0; i < 32; ++i) {
    EXPECT_NEAR(whole["embedding"][i], (32 * each[i] + 8 * each[32 + i]) / 40, 1e-6);
  }
  for (const char* path : {"/v1/embeddings", "/api/embed", "/api/embeddings"}) {
    EXPECT_EQ(post(path, body.dump()).json()["nybble"]["windowed_texts"], 1) << path;
  }
  const Json documents = {{"query", "q"}, {"documents", body["input"]}};
  EXPECT_EQ(post("/v1/rerank", documents.dump()).json()["nybble"]["windowed_texts"], 1);
}

TEST_F(OpenAi, RefusesALongTextBeforeAnyWork) {
  std::vector<std::string> texts(2000, std::string(32, 'x'));
  texts.back() += 'x';
  std::size_t most_done = 0;
  const EncodeOptions options{.truncate = false, .on_progress = [&](std::size_t done, std::size_t) {
                                most_done = std::max(most_done, done);
                              }};
  const auto& encoder = std::get<Encoder>(served_models()[4].engine);
  EXPECT_THROW(encoder.embed(texts, options), Error);
  EXPECT_EQ(most_done, 0);
}

TEST_F(OpenAi, ReranksBestFirst) {
  const std::vector<std::string> documents = {"one", "two", "three", "four"};
  const Encoded own = std::get<Encoder>(served_models()[5].engine).rerank("q", documents);
  const Json body = {
      {"query", "q"}, {"documents", documents}, {"top_n", 2}, {"return_documents", true}};
  const Json results = post("/v1/rerank", body.dump()).json().at("results");
  const auto best = std::ranges::max_element(own.values);
  ASSERT_EQ(results.size(), 2);
  EXPECT_EQ(results[0]["document"]["text"], documents[best - own.values.begin()]);
  EXPECT_NEAR(results[0]["relevance_score"], 1 / (1 + std::exp(-*best)), 1e-6);
  EXPECT_GE(results[0]["relevance_score"], results[1]["relevance_score"]);
}

TEST_F(OpenAi, FindsModelsByTheirNames) {
  const Json models = get("/v1/models").json()["data"];
  EXPECT_EQ(models[0]["nybble"]["capabilities"], Json::array({"completion", "chat", "tools"}));
  EXPECT_EQ(models[2]["nybble"]["capabilities"], Json::array({"completion", "chat", "thinking"}));
  EXPECT_EQ(models[3]["id"], "base");
  EXPECT_EQ(models[5]["nybble"]["capabilities"], Json::array({"rerank"}));
  EXPECT_EQ(get("/v1/models/Owner%2FChat?x=1").json(), models[0]);
  for (const char* name : {R"("owner/chat:latest")", R"("CHAT")", "null"}) {
    EXPECT_EQ(chat(fmt::format(R"("model": {})", name)).json()["model"], "Owner/Chat");
  }
  const Answer unknown = chat(R"("model": "hat")");
  EXPECT_EQ(unknown.status, 404);
  EXPECT_EQ(unknown.json()["error"]["code"], "model_not_found");
  EXPECT_THAT(unknown.body, HasSubstr("Owner/Chat, endless"));
}

}  // namespace
}  // namespace nybble::testing
