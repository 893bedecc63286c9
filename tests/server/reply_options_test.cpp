// The fields of other servers: each is applied, or refused by name.
#include "options/option.h"
#include "server/served.h"

namespace nybble::testing {
namespace {

class ReplyOptions : public RoutesTest {
 protected:
  // To each route that generates, in the body and in Ollama's "options".
  std::vector<Answer> ask_all(const std::string& fields) const {
    const char* base = R"({"model": "chat", "stream": false, "ignore_eos": true, "n_predict": 30,
        "temperature": 0, "prompt": "Hi", "messages": [{"role": "user", "content": "Hi"}]})";
    return {post("/v1/chat/completions", with_fields(base, fields)),
            post("/api/chat", with_fields(base, fields)),
            post("/api/generate", with_fields(base, "\"options\": {" + fields + "}"))};
  }

  void expect_reply(const std::string& fields, const Request& meant) const {
    const std::string text = engine_reply(kHi, meant);
    const std::vector<Answer> answers = ask_all(fields);
    EXPECT_EQ(answers[0].json()["choices"][0]["message"]["content"], text) << fields;
    EXPECT_EQ(answers[1].json()["message"]["content"], text) << fields;
    EXPECT_EQ(answers[2].json()["response"], text) << fields;
  }
};

TEST_F(ReplyOptions, TakesALengthUnderEachName) {
  for (const char* name : {"n_predict", "num_predict", "max_new_tokens", "max_output_tokens"}) {
    expect_reply(fmt::format(R"("{}": 3)", name), {.max_tokens = 3});
  }
  const Answer completion = post("/v1/completions", R"({"prompt": "Hi", "n_predict": 3})");
  EXPECT_EQ(completion.json()["usage"]["completion_tokens"], 3);
}

TEST_F(ReplyOptions, TakesOtherNamesOfSampling) {
  expect_reply(R"("temperature": 2, "do_sample": false)", {.max_tokens = 30});
  expect_reply(R"("temperature": 2, "random_seed": 4)",
               {.max_tokens = 30, .sampling = {.temperature = 2.0F, .seed = 4}});
}

TEST_F(ReplyOptions, ThePenaltyLooksAtTheLatestTokens) {
  const auto with = [](float penalty, int window) {
    return Request{.max_tokens = 150,
                   .sampling = {.repetition_penalty = penalty, .repetition_window = window}};
  };
  ASSERT_NE(engine_reply(kHi, with(5, 4)), engine_reply(kHi, with(5, 64)));
  ASSERT_NE(engine_reply(kHi, with(5, 0)), engine_reply(kHi, with(5, 64)));
  const std::string penalty = R"("n_predict": 150, "repeat_penalty": 5)";
  expect_reply(penalty, with(5, 64));
  expect_reply(penalty + R"(, "repeat_last_n": 4)", with(5, 4));
  expect_reply(penalty + R"(, "repeat_last_n": -1)", with(5, 0));
  expect_reply(penalty + R"(, "repeat_last_n": 0)", with(1, 0));
  expect_reply(penalty + R"(, "repetition_window": 4)", with(5, 4));
}

TEST_F(ReplyOptions, RefusesByNameWhatWouldChangeTheReply) {
  const Json asking = Json::parse(R"({"bad_words": ["a"], "dry_multiplier": 0.8, "min_tokens": 5,
      "xtc_probability": 0.5, "top_n_sigma": 1, "dynatemp_range": 1, "samplers": ["top_k"],
      "allowed_token_ids": [1], "use_beam_search": true, "no_repeat_ngram_size": 2, "regex": "a",
      "include_stop_str_in_output": true, "skip_special_tokens": false, "prompt_logprobs": 0,
      "truncate_prompt_tokens": 5, "thinking_token_budget": 9, "lora": [{"id": 0}], "n_probs": 2,
      "grammar": "root ::= 1", "web_search_options": {}})");
  for (const auto& [name, value] : asking.items()) {
    for (const Answer& answer : ask_all(fmt::format(R"("{}": {})", name, value.dump()))) {
      EXPECT_EQ(answer.status, 400) << name;
      EXPECT_THAT(answer.body, HasSubstr(name + " is not supported"));
    }
  }
  for (const std::string name : {"echo", "add_special_tokens"}) {
    EXPECT_EQ(chat(fmt::format(R"("{}": true)", name)).json()["error"]["param"], name);
  }
  EXPECT_EQ(chat(R"("format": "json")").json()["error"]["param"], "format");
  EXPECT_EQ(chat(R"("reasoning": {"max_tokens": 9})").json()["error"]["param"],
            "reasoning.max_tokens");
}

// No option takes this value, so a field that is read is called wrong, and not unsupported.
TEST_F(ReplyOptions, EachRowOfTheTablesIsReadOrRefusedByName) {
  const auto expect_error = [&](std::string_view name, std::string_view code) {
    const Answer answer = chat(fmt::format(R"("{}": [[]])", name));
    EXPECT_EQ(answer.status, 400) << name;
    EXPECT_THAT(answer.body, ::testing::AllOf(HasSubstr(name), HasSubstr(code)));
  };
  Request request;
  for (const Option& option : options_of(request)) {
    expect_error(option.name, option.has(trait::kHttp)        ? "invalid_value"
                              : option.has(trait::kHttpRoute) ? ""
                                                              : "unsupported_parameter");
  }
  LoadOptions load;
  for (const Option& option : options_of(load)) {
    if (option.name != "context") expect_error(option.name, "unsupported_parameter");
  }
}

TEST_F(ReplyOptions, StopsAtATokenId) {
  const std::string fields = R"("logit_bias": {"70": 100}, "stop_tokens": )";
  EXPECT_EQ(chat(fields + "[71]").json()["usage"]["completion_tokens"], 8);
  EXPECT_EQ(chat(fields + "[70]").json()["usage"]["completion_tokens"], 1);
  EXPECT_EQ(chat(fields + "[100000]").json()["error"]["param"], "stop_tokens");
}

TEST_F(ReplyOptions, AcceptsValuesThatAskForNothing) {
  expect_reply(R"("bad_words": [], "dry_multiplier": 0.0, "dry_base": 1.75, "top_n_sigma": -1,
      "xtc_probability": 0, "xtc_threshold": 0.1, "length_penalty": 1.0, "grammar": "",
      "skip_special_tokens": true, "mm_processor_kwargs": {}, "logit_bias": [], "n_keep": 4)",
               {.max_tokens = 30});
}

TEST_F(ReplyOptions, ASaltKeepsPrefixesApart) {
  const auto cached = [&](std::string_view salt) {
    return chat(fmt::format(R"("cache_salt": "{}")", salt)).json()["nybble"]["cached_tokens"];
  };
  cached("pepper");
  EXPECT_GT(cached("pepper"), 0);
  EXPECT_EQ(cached("thyme"), 0);
}

TEST_F(ReplyOptions, EncodersRefuseByNameToo) {
  const Answer embedded = post("/v1/embeddings", R"({"input": "a", "input_type": "query"})");
  EXPECT_EQ(embedded.json()["error"]["param"], "input_type");
  const Answer ranked = post("/v1/rerank", R"({"query": "a", "documents": ["b"], "top_k": 1})");
  EXPECT_EQ(ranked.json()["error"]["param"], "top_k");
  const Answer cut = post("/v1/embeddings", R"({"input": "a", "truncation_side": "right"})");
  EXPECT_EQ(cut.json()["error"]["param"], "truncation_side");
  EXPECT_EQ(post("/v1/embeddings", R"({"input": "a", "normalize": true})").status, 200);
}

}  // namespace
}  // namespace nybble::testing
