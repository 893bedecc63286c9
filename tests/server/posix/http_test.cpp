#include <atomic>
#include <csignal>
#include <list>
#include <optional>
#include <random>

#include "server/http/http_server.h"
#include "server/posix/loopback.h"

namespace nybble::testing {
namespace {

constexpr const char* kHealth = "GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n";

std::string chat_text_request(std::string_view body, std::string_view headers = "") {
  return post_text("/v1/chat/completions", body, headers);
}

class Http : public RoutesTest {
 protected:
  void start(server::ListenOptions options = {}, std::function<void()> on_signal = {}) {
    options.port = 0;
    server_.emplace(options);
    port_ = server_->port();
    if (on_signal) server_->stop_on_signals(std::move(on_signal));
    thread_ = std::thread([this] { server_->run(routes_); });
  }

  void TearDown() override {
    if (thread_.joinable()) {
      server_->stop();
      server_->stop();
      thread_.join();
    }
    EXPECT_EQ(metric(routes_, "nybble_requests_in_flight"), 0);
    EXPECT_EQ(metric(routes_, "nybble_request_memory_bytes"), 0);
    EXPECT_TRUE(eventually([] { return holds_nothing(endless_model()); }));
    EXPECT_TRUE(eventually([] { return holds_nothing(chat_model()); }));
  }

  Answer send_alone(std::string_view request) const { return Client(port_, request).read(); }

  double left_early() const {
    return metric(routes_, R"(nybble_requests_total{route="/v1/chat/completions",status="499"})");
  }

  static bool engine_has(int running, int waiting) {
    return eventually([=] {
      const Activity now = endless_model().activity();
      return now.running_requests == running && now.waiting_requests == waiting;
    });
  }

  std::optional<server::HttpServer> server_;
  std::thread thread_;
  int port_ = 0;
};

TEST_F(Http, ListensOnLoopbackAndSaysIfThePortIsTaken) {
  start();
  EXPECT_EQ(server_->url(), fmt::format("http://127.0.0.1:{}", port_));
  EXPECT_TRUE(server_->is_loopback());
  EXPECT_TRUE(refuses([&] { server::HttpServer({.port = port_}).port(); }, ErrorKind::network,
                      {std::to_string(port_), "in use"}));
}

TEST_F(Http, AnswersRequestsInTurnOnOneConnection) {
  start();
  Client client(port_, chat_text_request(chat_body(R"("stream": true)")) +
                           "HEAD / HTTP/1.1\r\nHost: localhost\r\n\r\n" +
                           chat_text_request(chat_body(), "Connection: close\r\n"));
  EXPECT_TRUE(client.read().body.ends_with("data: [DONE]\n\n"));
  EXPECT_EQ(client.read_head().header("Content-Length"), std::to_string(get("/").body.size()));
  EXPECT_EQ(client.read().json()["choices"][0]["message"]["content"], engine_reply(kHi));
  EXPECT_TRUE(client.was_closed());
}

TEST_F(Http, TakesARequestHoweverItIsSent) {
  start();
  const std::string body = chat_body();
  const std::string head = "POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\n";
  const std::string chunked =
      fmt::format("{}Transfer-Encoding: chunked\r\n\r\n1\r\n{{\r\n{:x}\r\n{}\r\n0\r\n\r\n", head,
                  body.size() - 1, body.substr(1));
  Client client(port_);
  for (const char byte : chunked) {
    client.write({&byte, 1});
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  EXPECT_EQ(client.read().status, 200);

  client.write(
      fmt::format("{}Expect: 100-continue\r\nContent-Length: {}\r\n\r\n", head, body.size()));
  EXPECT_EQ(client.read_head().status, 100);
  client.write(body);
  EXPECT_EQ(client.read().status, 200);

  client.write(chat_text_request(std::string(1 << 20, ' ') + body) + kHealth);
  EXPECT_EQ(client.read().status, 200);
  client.stop_writing();
  EXPECT_EQ(client.read().status, 200);

  std::string old = chat_text_request(chat_body(R"("stream": true)"));
  const Answer unframed = send_alone(old.replace(old.find("1.1"), 3, "1.0"));
  EXPECT_TRUE(unframed.body.starts_with("data: {") && unframed.body.ends_with("[DONE]\n\n"));
}

TEST_F(Http, RefusesWhatIsMalformedOrTooLarge) {
  configure({.max_body_bytes = 1000});
  start();
  const std::string head = "POST /api/chat HTTP/1.1\r\nHost: localhost\r\n";
  std::string many_headers = head;
  while (many_headers.size() <= server::kMaxHeadBytes) many_headers += "A: b\r\n";
  const std::vector<std::pair<std::string, int>> cases = {
      {"\x16\x03\x01 not HTTP\r\n\r\n", 400},
      {head + "Content-Length: -1\r\n\r\n", 400},
      {head + "Content-Length: 2\r\nContent-Length: 3\r\n\r\n{}", 400},
      {head + "Content-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n", 400},
      {head + "Transfer-Encoding: chunked\r\n\r\nxyz\r\n", 400},
      {head + "Transfer-Encoding: chunked\r\n\r\n1;" + std::string(100'000, 'x'), 431},
      {head + "A: " + std::string(100'000, 'b'), 431},
      {many_headers + "\r\n", 431},
      {head + "Content-Length: 99999999999\r\n\r\n", 413},
      {head + "Transfer-Encoding: chunked\r\n\r\n3e9\r\n", 413},
      // The client hears this only after it has sent it all.
      {post_text("/api/chat", std::string(8 << 20, ' ')), 413},
      // And this with none of its body sent.
      {head + "Origin: https://site.example\r\nContent-Length: 9\r\n\r\n", 403}};
  for (const auto& [request, status] : cases) {
    Client client(port_, request);
    const Answer answer = client.read();
    EXPECT_EQ(answer.status, status) << request.substr(0, 120);
    EXPECT_TRUE(answer.json().contains("error"));
    EXPECT_TRUE(client.was_closed());
  }
}

TEST_F(Http, FetchesNoImageAndOpensNoFile) {
  start();
  const Listener listener;
  const TemporaryFolder folder;
  write_file(folder / "a.png", "x");
  for (const std::string& url : {fmt::format("http://127.0.0.1:{}/a.png", listener.port()),
                                 "file://" + (folder / "a.png").string()}) {
    const Answer answer = send_alone(chat_text_request(chat_body(fmt::format(
        R"("messages": [{{"role": "user", "content": [{{"type": "image_url", "image_url": {{"url": "{}"}}}}]}}])",
        url))));
    EXPECT_EQ(answer.status, 400);
    EXPECT_THAT(answer.body, HasSubstr("must be a data URL"));
  }
  EXPECT_FALSE(listener.was_called());
}

TEST_F(Http, GivesUpOnSlowSenders) {
  start({.read_seconds = 1});
  Client idle(port_);
  Client in_head(port_, "GET /health HT");
  Client in_body(port_, "POST /api/chat HTTP/1.1\r\nContent-Length: 100000\r\n\r\n");
  std::atomic<bool> refused = false;
  std::thread dripping([&] {
    for (; !refused; std::this_thread::sleep_for(std::chrono::milliseconds(20))) in_body.write(" ");
  });
  EXPECT_EQ(in_body.read().status, 408);
  refused = true;
  dripping.join();
  EXPECT_EQ(in_head.read().status, 408);
  EXPECT_TRUE(idle.was_closed());
}

TEST_F(Http, LimitsConnections) {
  start({.max_connections = 2});
  Client first(port_, kHealth);
  std::optional<Client> second(std::in_place, port_, kHealth);
  ASSERT_EQ(first.read().status + second->read().status, 400);
  const Answer crowded = send_alone(kHealth);
  EXPECT_EQ(crowded.status, 503);
  EXPECT_EQ(crowded.header("Retry-After"), "1");
  second.reset();
  EXPECT_TRUE(eventually([&] { return send_alone(kHealth).status == 200; }));
}

TEST_F(Http, CancelsWhenAClientLeavesInDecodeInPrefillOrQueued) {
  start();
  for (const bool streamed : {false, true}) {
    {
      Client decoding(port_, chat_text_request(endless_body(streamed)));
      if (streamed) decoding.read_head();
      ASSERT_TRUE(engine_has(1, 0));
    }
    ASSERT_TRUE(engine_has(0, 0));

    // The cache holds only one of these, and neither is read to its end.
    const auto long_request = [&](char letter) {
      return post_text("/v1/completions",
                       fmt::format(R"({{"model": "endless", "prompt": "{}", "stream": {}}})",
                                   std::string(kEndlessContext - 100, letter), streamed));
    };
    {
      const Client in_prefill(port_, long_request('a'));
      ASSERT_TRUE(engine_has(1, 0));
      {
        const Client queued(port_, long_request('b'));
        ASSERT_TRUE(engine_has(1, 1));
      }
      ASSERT_TRUE(engine_has(1, 0));
    }
    ASSERT_TRUE(engine_has(0, 0));
  }
  EXPECT_TRUE(eventually([&] { return metric(routes_, "nybble_requests_in_flight") == 0; }));
  EXPECT_TRUE(eventually([&] { return left_early() == 2; }));
  EXPECT_EQ(metric(routes_, "nybble_prompt_tokens_total"), 0);
}

TEST_F(Http, ServesOthersBesideAClientThatStopsReadingAndThenDropsIt) {
  // Each chunk has the model's name, so these soon fill the sockets' buffers.
  routes_ = {{{std::string(50'000, 'a') + "/endless", endless_model()}}, {}};
  start({.write_seconds = 2});
  const Client stalled(port_, chat_text_request(endless_body(true)));
  ASSERT_TRUE(engine_has(1, 0));
  const std::string other = chat_body(R"("model": "endless", "max_tokens": 500)");
  EXPECT_EQ(send_alone(chat_text_request(other)).status, 200);
  EXPECT_TRUE(eventually([&] { return left_early() == 1; }));
}

TEST_F(Http, FinishesItsRepliesAfterSigterm) {
  std::atomic<int> signals = 0;
  start({.drain_seconds = 600}, [&] { ++signals; });
  {
    Client idle(port_, kHealth);
    idle.read();
    Client reading(
        port_,
        chat_text_request(chat_body(R"("model": "endless", "stream": true, "max_tokens": 1500)")));
    reading.read_head();
    std::raise(SIGTERM);
    EXPECT_TRUE(idle.was_closed());
    EXPECT_THAT(reading.read_chunks(), HasSubstr(R"("output_tokens":1500)"));
    EXPECT_TRUE(reading.was_closed());
  }
  thread_.join();
  EXPECT_EQ(signals, 1);
}

TEST_F(Http, EndsRepliesThatOutlastTheDrainWithAnError) {
  start({.drain_seconds = 0.05});
  {
    Client streamed(port_, chat_text_request(endless_body(true)));
    Client whole(port_, chat_text_request(endless_body(false)));
    ASSERT_TRUE(engine_has(2, 0));
    server_->stop();
    EXPECT_EQ(whole.read().status, 503);
    EXPECT_EQ(streamed.read().values().back()["error"]["code"], "shutting_down");
  }
  thread_.join();
}

// bench/server/soak.py is the long form. TearDown() checks that nothing is left held.
TEST_F(Http, SurvivesManyClientsOfEveryKind) {
  configure({.max_requests = 12});
  start();
  const std::string wanted = engine_reply(kHi);
  std::atomic<int> answered = 0;
  const auto one_request = [&](std::mt19937& random) {
    const auto kind = random() % 6;
    if (kind < 2) {
      const std::string request = chat_text_request(endless_body(kind == 0));
      const Client leaving(port_, request.substr(0, random() % (4 * request.size())));
      std::this_thread::sleep_for(std::chrono::milliseconds(random() % 10));
    } else if (kind == 2) {
      EXPECT_THAT(send_alone(chat_text_request(chat_body().substr(0, random() % 50))).status,
                  ::testing::AnyOf(400, 429));
    } else if (kind == 3) {
      EXPECT_THAT(send_alone(post_text("/api/embed", R"({"input": "abc"})")).status,
                  ::testing::AnyOf(200, 429));
    } else if (const Answer answer = send_alone(chat_text_request(chat_body()));
               answer.status != 429) {
      EXPECT_EQ(answer.json()["choices"][0]["message"]["content"], wanted);
      ++answered;
    }
  };
  std::list<std::jthread> clients;
  for (int seed = 0; seed < 16; ++seed) {
    clients.emplace_back([&, seed] {
      std::mt19937 random(seed);
      for (int request = 0; request < 15; ++request) one_request(random);
    });
  }
  clients.clear();
  EXPECT_GT(answered, 0);
  EXPECT_TRUE(eventually([&] { return metric(routes_, "nybble_requests_in_flight") == 0; }));
}

}  // namespace
}  // namespace nybble::testing
