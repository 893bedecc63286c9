#include <future>
#include <random>

#include "base/process_identity.h"
#include "server/served.h"

namespace nybble::testing {
namespace {

class Guards : public RoutesTest {
 protected:
  int status_with(const std::string& name, const std::string& value) const {
    return get("/v1/models", {{name, value}}).status;
  }
  int status_from(const std::string& origin) const {
    return get("/v1/models", {{"Host", "localhost:8000"}, {"Origin", origin}}).status;
  }
  server::Exchange open_endless(bool streamed) const {
    return routes_.open({"POST", "/v1/chat/completions", {}, endless_body(streamed)});
  }
};

// These are only the texts of a header; nothing is sent to them.
TEST_F(Guards, TakeOnlyHostsThatNobodyCanRegister) {
  for (const char* host :
       {"localhost", "LocalHost:80", "a.localhost", "127.0.0.1:8000", "[::1]", "[::1]:8000",
        "192.0.2.7", "host.docker.internal:11434", "host.containers.internal", "desk.local",
        "desk.local.:80", "desk.home.arpa"}) {
    EXPECT_EQ(status_with("Host", host), 200) << host;
  }
  EXPECT_EQ(status_with("Host", host_name() + ":8000"), 200);
  for (const char* host :
       {"site.example", "localhost.site.example", "127.0.0.1.site.example:80", "notlocalhost",
        "localhost:80@site.example", "[site.example]", "host.docker.internal.site.example",
        "site.notinternal", "site.example."}) {
    EXPECT_EQ(status_with("hOST", host), 403) << host;
  }
  EXPECT_EQ(get("/", {{"Host", "site.example"}}).status, 403);
  EXPECT_EQ(get("/", {{"Host", "localhost"}, {"Host", "site.example"}}).status, 400);
  configure({.allowed_hosts = {"Desk.example"}});
  EXPECT_EQ(status_with("Host", "desk.example:8000"), 200);
  EXPECT_EQ(status_with("Host", "site.example"), 403);
}

// After DNS rebinding, another machine's page looks like the server's own.
TEST_F(Guards, TakeAPageAtAPrivateNameOnlyWithAKeyOrIfItIsAllowed) {
  const auto status_at = [&](const std::string& host) {
    return get("/v1/models",
               {{"Host", host}, {"Origin", "http://" + host}, {"Authorization", "Bearer key"}})
        .status;
  };
  for (const char* host : {"desk.local:8000", "host.docker.internal", "desk.home.arpa."}) {
    EXPECT_EQ(status_at(host), 403) << host;
  }
  for (const char* host : {"localhost:8000", "a.localhost.", "192.0.2.7:8000"}) {
    EXPECT_EQ(status_at(host), 200) << host;
  }
  configure({.allowed_hosts = {"desk.local"}, .allowed_origins = {"http://shelf.local:*"}});
  EXPECT_EQ(status_at("desk.local:8000"), 200);
  EXPECT_EQ(status_at("shelf.local:8000"), 200);
  EXPECT_EQ(status_at("other.local:8000"), 403);
  configure({.api_key = "key"});
  EXPECT_EQ(status_at("other.local:8000"), 200);
}

TEST_F(Guards, TakeOnlyLocalOriginsAndThoseAllowed) {
  EXPECT_EQ(status_from("http://localhost:8000"), 200);
  for (const char* origin :
       {"http://localhost:3000", "https://localhost", "http://127.0.0.1:5173", "http://[::1]:3000",
        "http://0.0.0.0:8080", "http://tauri.localhost", "app://obsidian.md", "file://",
        "tauri://localhost", "vscode-webview://0a1b", "vscode-file://vscode-app"}) {
    const Answer answer = get("/v1/models", {{"Host", "localhost:8000"}, {"Origin", origin}});
    EXPECT_EQ(answer.status, 200) << origin;
    EXPECT_EQ(answer.header("Access-Control-Allow-Origin"), origin);
  }
  for (const char* origin :
       {"https://site.example", "null", "", "http://192.0.2.7", "http://127.0.0.1.site.example",
        "http://desk.local", "https://", "chrome-extension://abc", "https://app",
        "http://localhost:8000.site.example"}) {
    EXPECT_EQ(status_from(origin), 403) << origin;
  }
  configure({.api_key = "key", .allowed_origins = {"https://site.example", "notes://*"}});
  EXPECT_EQ(status_from("https://site.example.org"), 403);
  EXPECT_EQ(status_from("app://a\r\nSet-Cookie: x"), 403);
  EXPECT_EQ(get("/v1/models", {{"Origin", "notes://a"}}).header("Access-Control-Allow-Origin"),
            "notes://a");
  const Answer asked = exchange_with(
      routes_, {"OPTIONS",
                "/api/chat",
                {{"Origin", "https://site.example"}, {"Access-Control-Request-Headers", "x-a"}}});
  EXPECT_EQ(asked.status, 204);
  EXPECT_EQ(asked.header("Access-Control-Allow-Headers"), "x-a");

  for (const char* origin : {"site.example", "https://site.example/", "https://site.example*"}) {
    EXPECT_TRUE(refuses([&] { configure({.allowed_origins = {origin}}); },
                        ErrorKind::invalid_argument, {origin}));
  }
}

TEST_F(Guards, AskForTheKeyExceptForThePageAndHealth) {
  configure({.api_key = "secret"});
  EXPECT_EQ(status_with("authorization", "bearer secret"), 200);
  for (const char* wrong : {"", "secret", "Bearer ", "Bearer secre", "Bearer secretsecret",
                            "Bearer Secret", "Basic secret"}) {
    EXPECT_EQ(status_with("Authorization", wrong), 401) << wrong;
  }
  for (const char* path : {"/metrics", "/api/tags", "/v1/models/chat", "/%61pi/ps", "/absent"}) {
    EXPECT_EQ(get(path).header("WWW-Authenticate"), "Bearer") << path;
  }
  EXPECT_EQ(chat().json()["error"]["code"], "invalid_api_key");
  EXPECT_EQ(get("/health").status, 200);
  EXPECT_THAT(get("/").header("Content-Security-Policy"), HasSubstr("default-src 'none'"));
}

TEST_F(Guards, BoundWhatABodyMayHold) {
  const auto complaint = [&](const std::string& value) {
    const Answer answer = post("/v1/completions", R"({"prompt": "a", "x": )" + value + "}");
    return answer.status == 200 ? "" : answer.json()["error"]["message"].get<std::string>();
  };
  const auto nested = [](int depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_EQ(complaint(nested(63)), "");
  EXPECT_THAT(complaint(nested(64)), HasSubstr("64 levels"));
  EXPECT_EQ(complaint('"' + nested(100) + R"(\"")"), "");
  std::string keys = "{";
  for (int key = 0; key < 4096; ++key) keys += R"("k": 0,)";
  EXPECT_THAT(complaint(keys + R"("k": 0})"), HasSubstr("4096 keys"));
  EXPECT_THAT(complaint("[" + std::string(500'000, ',')), HasSubstr("500000 values"));
  EXPECT_THAT(complaint("\"\xff\""), HasSubstr("not valid JSON"));
  EXPECT_THAT(post("/api/chat", "[]").body, HasSubstr("the body must be an object"));

  configure({.max_body_bytes = 20});
  EXPECT_EQ(chat().status, 413);
  EXPECT_EQ(status_with("Content-Encoding", "gzip"), 415);
  EXPECT_EQ(get("/api/chat").header("Allow"), "POST");
  EXPECT_THAT(get("/models").body, HasSubstr("must end in /v1"));
}

TEST_F(Guards, AnswerAnyMutatedBodyWithoutAServerError) {
  const std::vector<Json> oddities = Json::parse(
      R"([null, true, -1, 0, 1e99, 18446744073709551615, "", "x", [], [[]], [null], {}, {"": {}}])");
  const Json whole = Json::parse(chat_body(R"(
      "prompt": "a", "input": ["a"], "query": "a", "documents": [{"text": "a"}], "stop": ["z"],
      "options": {"num_predict": 2, "seed": 1}, "stream": true, "stream_options": {"include_usage": true},
      "tools": [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}],
      "tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": []}},
      "messages": [{"role": "user", "content": [{"type": "text", "text": "a"}]},
                   {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": "{}"}}]},
                   {"role": "tool", "tool_call_id": "1", "content": "a"}], "model": null)"));
  const Json leaves = whole.flatten();
  std::mt19937 random(1);
  int accepted = 0;
  for (const char* path : {"/v1/chat/completions", "/v1/completions", "/v1/embeddings",
                           "/v1/rerank", "/api/chat", "/api/generate", "/api/embed"}) {
    for (int trial = 0; trial < 60; ++trial) {
      Json::json_pointer place(std::next(leaves.begin(), random() % leaves.size()).key());
      while (random() % 3 == 0 && !place.parent_pointer().empty()) place.pop_back();
      Json body = whole;
      body[place] = oddities[random() % oddities.size()];
      const Answer answer = post(path, body.dump());
      ASSERT_THAT(answer.status, ::testing::AnyOf(200, 400)) << body << answer.body;
      accepted += answer.status == 200 ? 1 : 0;
    }
  }
  EXPECT_GT(accepted, 100);
}

TEST_F(Guards, TurnAwayWorkBeyondTheLimitUntilAPlaceIsFree) {
  configure({.max_requests = 1});
  {
    server::Exchange running = open_endless(true);
    ASSERT_EQ(running.head().status, 200);
    const Answer busy = chat();
    EXPECT_EQ(busy.status, 429);
    EXPECT_EQ(busy.header("Retry-After"), "1");
    EXPECT_EQ(get("/health").status, 200);
    EXPECT_EQ(metric(routes_, "nybble_requests_in_flight"), 1);
  }
  EXPECT_EQ(chat(R"("n": 0)").status, 400);
  EXPECT_EQ(chat(R"("stream": true)").status, 200);
  EXPECT_EQ(chat().status, 200);
  EXPECT_TRUE(eventually([] { return holds_nothing(endless_model()); }));
}

TEST_F(Guards, CancelFromAnotherThread) {
  for (const bool streamed : {false, true}) {
    server::Exchange exchange = open_endless(streamed);
    auto answer = std::async(std::launch::async, [&] { return read_answer(exchange); });
    ASSERT_TRUE(eventually([] { return endless_model().activity().running_requests == 1; }));
    exchange.cancel();
    EXPECT_THAT(answer.get().values().back().at("error")["message"], HasSubstr("cancelled"));
    EXPECT_TRUE(eventually([] { return holds_nothing(endless_model()); }));
  }
  server::Exchange early = open_endless(true);
  early.cancel();
  EXPECT_EQ(early.head().status, 499);
  const Json texts = {{"input", std::vector<std::string>(100, "several steps")}};
  server::Exchange embedding = routes_.open({"POST", "/api/embed", {}, texts.dump()});
  embedding.cancel();
  EXPECT_EQ(embedding.head().status, 499);
}

TEST_F(Guards, LetOnlyWorkThatHasBegunGoOnInADrain) {
  server::Exchange begun =
      routes_.open({"POST", "/v1/chat/completions", {}, chat_body(R"("stream": true)")});
  begun.head();
  routes_.drain();
  EXPECT_EQ(get("/health").status, 503);
  EXPECT_EQ(chat().status, 503);
  EXPECT_THAT(read_answer(begun).body, HasSubstr("[DONE]"));
}

TEST_F(Guards, KeepAClientsTextOutOfLogsAndLabels) {
  std::string log;
  routes_ = {{{"a\"b\\c\nd", chat_model()}},
             {.on_log = [&](std::string_view line) { log += line; }}};
  get("/secret\"\n");
  get("/v1/models/secret");
  chat(R"("model": "secret")");
  chat(R"("model": null, "messages": [{"role": "user", "content": "secret"}])");
  const std::string metrics = get("/metrics").body;
  EXPECT_THAT(log + metrics, ::testing::Not(HasSubstr("secret")));
  EXPECT_THAT(log, HasSubstr("404 other"));
  EXPECT_THAT(metrics, HasSubstr(R"(nybble_output_tokens_total{model="a\"b\\c\nd"} 8)"));
  EXPECT_THAT(metrics, HasSubstr(R"({route="/v1/chat/completions",status="404"} 1)"));
  EXPECT_EQ(metric(routes_, "nybble_first_token_seconds_count"), 1);
}

}  // namespace
}  // namespace nybble::testing
