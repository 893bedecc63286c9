// How clients share one server: its memory, its prefixes, its places and its default sampling.
#include <list>

#include "server/served.h"

namespace nybble::testing {
namespace {

constexpr std::size_t kMebibyte = 1 << 20;

class Sharing : public RoutesTest {
 protected:
  double held() const { return metric(routes_, "nybble_request_memory_bytes"); }

  server::Exchange open_upload(server::Headers headers = {}) const {
    return routes_.open({"POST", "/v1/chat/completions", std::move(headers)});
  }

  Json chat_as(const std::string& authorization, const std::string& body) const {
    return exchange_with(routes_,
                         {"POST", "/v1/chat/completions", {{"Authorization", authorization}}, body})
        .json();
  }
};

TEST_F(Sharing, UploadsTakeOneBudgetAndLeaveRoomForSmallRequests) {
  configure({.max_request_memory = 16 * kMebibyte});
  const std::string piece(kMebibyte, ' ');
  std::list<server::Exchange> uploads;
  while (uploads.emplace_back(open_upload()).add_body(piece)) ASSERT_LT(uploads.size(), 16);
  const Answer refused = read_answer(uploads.back());
  EXPECT_EQ(refused.status, 503);
  EXPECT_EQ(refused.header("Retry-After"), "1");
  EXPECT_THAT(refused.body, HasSubstr("others have taken"));
  EXPECT_FALSE(open_upload({{"Content-Length", std::to_string(kMebibyte)}}).admit());
  EXPECT_EQ(chat().status, 200);

  uploads.clear();
  EXPECT_EQ(held(), 0);
  EXPECT_EQ(post("/v1/chat/completions", piece + chat_body()).status, 200);
  EXPECT_EQ(held(), 0);
}

TEST_F(Sharing, ABodyIsChargedForItsValues) {
  configure({.max_request_memory = 4 * kMebibyte});
  const Json values = std::vector<int>(50'000);
  EXPECT_EQ(chat(fmt::format(R"("x": "{}")", std::string(100'000, '0'))).status, 200);
  EXPECT_THAT(chat(R"("x": )" + values.dump()).body, HasSubstr("--max-request-memory"));
}

TEST_F(Sharing, AWholeReplyMustFitWhereAStreamNeedNot) {
  configure({.max_request_memory = kMebibyte});
  const std::string scored = R"("n": 4, "max_tokens": 20, "logprobs": true, "top_logprobs": 20)";
  const Answer whole = chat(scored);
  EXPECT_EQ(whole.status, 503);
  EXPECT_EQ(whole.json()["error"]["code"], "out_of_request_memory");
  EXPECT_TRUE(chat(scored + R"(, "stream": true)").body.ends_with("[DONE]\n\n"));
  EXPECT_EQ(held(), 0);
  EXPECT_TRUE(eventually([] { return holds_nothing(chat_model()); }));
}

TEST_F(Sharing, AResponseIsChargedUntilItsExchangeEnds) {
  server::Exchange unsent = routes_.open({"POST", "/v1/chat/completions", {}, chat_body()});
  const std::size_t size = unsent.read().value().size();
  EXPECT_GE(held(), size);
}

TEST_F(Sharing, DifferentKeysShareNoPrefixes) {
  const std::string body = chat_body(
      fmt::format(R"("messages": [{{"role": "user", "content": "{}"}}])", std::string(200, 'k')));
  const auto cached = [&](const std::string& authorization) {
    return chat_as(authorization, body)["nybble"]["cached_tokens"].get<int>();
  };
  EXPECT_EQ(cached("Bearer first"), 0);
  EXPECT_EQ(cached("Bearer second"), 0);
  EXPECT_LT(cached(""), 100);  // other tests have sent the start of the template with no key
  EXPECT_GT(cached("bearer first"), 100);
  EXPECT_GT(cached(""), 100);
}

// Between them, the two ask for every place in a step, and never end.
TEST_F(Sharing, ANewClientGoesBeforeOthersExtraChoices) {
  const std::string many =
      chat_body(R"("model": "endless", "max_tokens": null, "stream": true, "n": 128)");
  std::list<server::Exchange> greedy;
  for (int client = 0; client < 2; ++client) {
    greedy.push_back(routes_.open({"POST", "/v1/chat/completions", {}, many}));
    ASSERT_EQ(greedy.back().head().status, 200);
  }
  ASSERT_TRUE(eventually([] { return endless_model().activity().running_requests == 32; }));
  EXPECT_EQ(chat(R"("model": "endless")").status, 200);
  // Had it waited for a place, the others would have filled the cache.
  EXPECT_LT(endless_model().activity().used_cache_tokens, kEndlessContext / 2);
  greedy.clear();
  EXPECT_TRUE(eventually([] { return holds_nothing(endless_model()); }));
}

TEST_F(Sharing, TheServersSamplingFillsWhatARequestLeavesOut) {
  const Sampling usual{.temperature = 1.5F, .top_k = 50, .seed = 7, .presence_penalty = 1.0F};
  const std::string wanted = engine_reply(kHi, {.sampling = usual});
  ASSERT_NE(wanted, engine_reply(kHi));
  configure({.sampling = usual});
  const auto content = [](const Json& choice) { return choice.at("message").at("content"); };
  EXPECT_EQ(content(chat(R"("temperature": null)").json()["choices"][0]), wanted);
  const char* ollama = R"("stream": false, "options": {"num_predict": 8, "ignore_eos": true})";
  EXPECT_EQ(content(post("/api/chat", with_fields(kHi, ollama)).json()), wanted);
  EXPECT_EQ(content(chat(R"("presence_penalty": 0)").json()["choices"][0]), engine_reply(kHi));
  const auto drawn = [&] {
    return content(
        chat(R"("seed": -1, "temperature": null, "max_tokens": 60)").json()["choices"][0]);
  };
  EXPECT_NE(drawn(), drawn());
  EXPECT_TRUE(refuses([&] { configure({.sampling = {.top_p = 2.0F}}); },
                      ErrorKind::invalid_argument, {"top_p"}));
}

}  // namespace
}  // namespace nybble::testing
