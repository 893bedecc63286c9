#include "server/served.h"

namespace nybble::testing {
namespace {

class Ollama : public RoutesTest {
 protected:
  Answer ask(const std::string& path, std::string_view changes) const {
    return post(path, with_fields(R"({"model": "chat:latest", "prompt": "Hi", "keep_alive": "5m",
        "messages": [{"role": "user", "content": "Hi"}],
        "options": {"num_predict": 8, "ignore_eos": true, "temperature": 0}})",
                                  changes));
  }
};

TEST_F(Ollama, StreamsUnlessToldNotTo) {
  const Answer answer = ask("/api/chat", "");
  EXPECT_EQ(answer.header("Content-Type"), "application/x-ndjson");
  const std::vector<Json> lines = answer.values();
  std::string text;
  for (const Json& line : lines) {
    EXPECT_EQ(line["done"], &line == &lines.back());
    EXPECT_EQ(line["message"]["role"], "assistant");
    text += line["message"]["content"].get<std::string>();
  }
  EXPECT_EQ(text, engine_reply(kHi));
  EXPECT_EQ(lines.back()["done_reason"], "length");
  EXPECT_EQ(lines.back()["eval_count"], 8);
  EXPECT_THAT(lines.back()["created_at"], ::testing::MatchesRegex("20..-..-..T..:..:..Z"));
  EXPECT_EQ(ask("/api/chat", R"("stream": false)").json()["message"]["content"], text);
}

TEST_F(Ollama, GeneratesWithOrWithoutTheTemplate) {
  const auto generate = [&](const std::string& changes) {
    return ask("/api/generate", R"("stream": false, )" + changes).json();
  };
  EXPECT_EQ(generate(R"("system": "S")")["response"],
            engine_reply(R"({"messages": [{"role": "system", "content": "S"},
                                          {"role": "user", "content": "Hi"}]})"));
  EXPECT_EQ(
      generate(R"("options": {"temperature": 1, "seed": 3, "repeat_penalty": 2})")["response"],
      engine_reply(kHi,
                   {.sampling = {.temperature = 1.0F, .repetition_penalty = 2.0F, .seed = 3}}));
  EXPECT_EQ(generate(R"("raw": true)")["prompt_eval_count"], 2);
  EXPECT_EQ(generate(R"("model": "base")")["prompt_eval_count"], 2);
  EXPECT_GT(generate(R"("options": {"num_predict": -1})")["eval_count"], kChatContext / 2);
  EXPECT_EQ(generate(R"("logprobs": true)")["logprobs"].size(), 8);
  EXPECT_EQ(generate(R"("prompt": "")")["done_reason"], "load");
  EXPECT_EQ(generate(R"("model": "thinker", "think": true,
                        "options": {"logit_bias": {"97": 100}})")["thinking"],
            "aaaaaaaa");
  const std::string held = generate(fmt::format(R"("format": {{"const": [1]}},
      "options": {{"ignore_eos": false, "num_predict": 99, {}}})",
                                                kNoThinking))
                               .at("response");
  EXPECT_EQ(Json::parse(held), Json::array({1}));
}

TEST_F(Ollama, GivesToolCallsWholeAndTakesThemBack) {
  const std::vector<Json> lines = ask("/api/chat", fmt::format(R"({}, "model": "endless",
          "tool_choice": {{"type": "function", "function": {{"name": "on"}}}},
          "options": {{"ignore_eos": false, "num_predict": 300, {}}})",
                                                               kTwoTools, kNoThinking))
                                      .values();
  ASSERT_EQ(lines.size(), 2);
  EXPECT_EQ(lines[0]["message"]["tool_calls"][0]["function"]["arguments"], (Json{{"x", 1}}));
  EXPECT_EQ(lines[1]["done_reason"], "stop");

  const std::string history = fmt::format(R"("messages": [{{"role": "user", "content": "Hi"}}, {},
      {{"role": "tool", "tool_name": "on", "content": "done"}}])",
                                          lines[0]["message"].dump());
  EXPECT_EQ(
      ask("/api/chat", history).values().back()["prompt_eval_count"],
      chat_model().tokenizer().chat_json(R"({"adapt_tools": true, )" + history + "}").ids.size());
}

TEST_F(Ollama, RefusesByNameWhatItCannotHonour) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"("options": {"mirostat": 2})", "options.mirostat"},
      {R"("options": {"num_predict": -3})", "options.num_predict"},
      {R"("format": "yaml")", "format"},
      {R"("think": true)", "think"},
      {R"("images": ["AAAA"])", "images"},
      {R"("context": [1])", "context"},
      {R"("template": "{{ .Prompt }}")", "template"},
      {R"("raw": true, "system": "S")", "system"},
      {R"("n": 2)", "n"},
      {R"("response_format": {"type": "json_object"})", "response_format"}};
  for (const auto& [fields, name] : cases) {
    const Answer answer = ask("/api/generate", fields);
    EXPECT_EQ(answer.status, 400) << fields;
    EXPECT_THAT(answer.json()["error"], ::testing::StartsWith(name + " "));
  }
  EXPECT_EQ(ask("/api/generate", R"("think": false, "format": "", "context": [], "images": [],
      "options": {"mirostat": 0, "tfs_z": 1.0, "repeat_last_n": 64, "num_ctx": 8192, "num_gpu": 0,
                  "seed": -1})")
                .status,
            200);
  const Answer unknown = ask("/api/chat", R"("model": "other")");
  EXPECT_EQ(unknown.status, 404);
  EXPECT_THAT(unknown.json()["error"], HasSubstr("\"other\" not found"));
}

TEST_F(Ollama, TakesLoadingOptionsAsHints) {
  const std::string hints = R"("options": {"num_ctx": 32768, "num_thread": 7, "num_gpu": 999})";
  EXPECT_EQ(ask("/api/chat", R"("stream": false, "keep_alive": 0, )" + hints)
                .json()["message"]["content"],
            engine_reply(kHi));
  EXPECT_EQ(post("/api/embed", R"({"input": "a", )" + hints + "}").status, 200);
  const std::string too_long = fmt::format(R"("prompt": "{:x>{}}", )", "", kChatContext);
  EXPECT_THAT(ask("/api/generate", too_long + hints).json()["error"], HasSubstr("context length"));
}

TEST_F(Ollama, AnswersARequestToUnload) {
  const auto reason = [&](const std::string& path, std::string_view model, std::string_view stay) {
    return post(path, fmt::format(R"({{"model": "{}", "keep_alive": {}}})", model, stay))
        .json()["done_reason"];
  };
  EXPECT_EQ(reason("/api/chat", "chat", "0"), "unload");
  EXPECT_EQ(reason("/api/generate", "embedder", R"("0m")"), "unload");
  EXPECT_EQ(reason("/api/generate", "chat", R"("10m")"), "load");
  EXPECT_EQ(post("/api/generate", R"({"keep_alive": 0})").json()["nybble"]["loaded"], true);
  EXPECT_EQ(post("/api/generate", R"({"model": "other", "keep_alive": 0})").status, 404);
}

TEST_F(Ollama, ShowsAModelThatOnlyNameGives) {
  const Answer shown = post("/api/show", R"({"model": "", "name": "embedder"})");
  EXPECT_EQ(shown.json()["details"]["family"], "bert");
}

TEST_F(Ollama, EmbedsAndDescribesItsModels) {
  const Json reply = post("/api/embed", R"({"model": "embedder", "input": ["a", "bc"]})").json();
  EXPECT_EQ(reply["embeddings"][1],
            post("/v1/embeddings", R"({"input": "bc"})").json()["data"][0]["embedding"]);
  EXPECT_EQ(reply["prompt_eval_count"], 3);
  EXPECT_EQ(post("/api/embeddings", R"({"prompt": "a"})").json()["embedding"].size(), 32);

  const Json tags = get("/api/tags").json()["models"];
  EXPECT_EQ(tags[0]["model"], "Owner/Chat:latest");
  EXPECT_EQ(tags[0]["digest"].get<std::string>().size(), 64);
  EXPECT_NE(tags[0]["digest"], tags[1]["digest"]);
  const Json shown = post("/api/show", Json{{"name", tags[0]["name"]}}.dump()).json();
  EXPECT_EQ(shown["model_info"]["llama.context_length"], kChatContext);
  EXPECT_THAT(get("/api/version").json()["version"], ::testing::MatchesRegex("0\\..+\\..+"));
}

}  // namespace
}  // namespace nybble::testing
