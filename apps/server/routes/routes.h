#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "nybble/encoder.h"
#include "nybble/model.h"

// The OpenAI and Ollama APIs, from an HTTP request to its response, with no sockets.
namespace nybble::server {

using Headers = std::vector<std::pair<std::string, std::string>>;  // names in any case

struct HttpRequest {
  std::string method;
  std::string target;  // the path and any query, still percent-encoded
  Headers headers;
  std::string body;  // or a transport gives it to Exchange::add_body()
};

// Content-Length and Transfer-Encoding are the transport's to add.
struct ResponseHead {
  int status = 200;
  Headers headers;
  bool streamed = false;  // otherwise the body is one piece, and is ready
};

// One request and its response. The work runs inside head() and read(), which one thread calls at
// a time. Dropping the exchange cancels it.
class Exchange {
 public:
  struct State;
  explicit Exchange(std::unique_ptr<State> state);
  Exchange(Exchange&&) noexcept;
  Exchange& operator=(Exchange&&) noexcept;
  ~Exchange();

  // For a transport, before head(), and none of them blocks. The first two give false once the
  // request is refused: the rest of its body need not be read, and head() has the response.
  bool admit();  // by its head alone
  bool add_body(std::string_view piece);
  void refuse(int status, std::string_view message);  // for a fault that the transport found

  // Blocks until the status is known: for a reply that is not streamed, until it is whole. A
  // failure is a response too, in the error shape of its API.
  const ResponseHead& head();

  // Blocks for the next piece of the body. Empty at the end.
  std::optional<std::string> read();

  // Stops the work and makes both return soon. Safe from any thread, at any time.
  void cancel();

 private:
  std::unique_ptr<State> state_;
};

struct ServedModel {
  std::string name;
  std::variant<Model, Encoder> engine;

  const ModelInfo& info() const {
    return std::visit([](const auto& loaded) -> const ModelInfo& { return loaded.info(); }, engine);
  }
};

struct RouteOptions {
  std::string api_key;  // empty asks for none
  // What a Host header may name besides IP addresses and private names; "*" allows all.
  std::vector<std::string> allowed_hosts;
  // Web pages that may call, such as "https://chat.example", besides this machine's own pages and
  // apps; "*" allows all.
  std::vector<std::string> allowed_origins;
  int max_requests = 64;  // running or waiting; more get 429
  std::size_t max_body_bytes = std::size_t{32} << 20;
  // Bytes for all requests together; more get 503. 0 takes 512 MiB, or 16 bodies if that is more.
  std::size_t max_request_memory = 0;
  // What a request that does not say gets, if it is longer than the context; otherwise an error.
  bool drop_old_turns = false;  // of a chat
  bool truncate_texts = false;  // to embed or rerank
  Sampling sampling;            // for the fields that a request leaves out; before the model's own
  // One line for each finished request, with none of its text. Called on the exchange's thread.
  std::function<void(std::string_view)> on_log;
};

// Throws for options that cannot be right. Routes checks them too, but only after the models load.
void check_route_options(const RouteOptions& options);

// For a server that other machines can reach, and that was given no key.
std::string new_api_key();

// The message of a 413.
std::string describe_body_limit(const RouteOptions& options);

// Loads chat, vision and encoder models within one memory budget. Each of `models` is what
// Model::load() takes, perhaps after "NAME=". An option that none of them can take is refused.
// From then on the whole process gives freed memory back to the system promptly.
std::vector<ServedModel> load_models(const std::vector<std::string>& models,
                                     const LoadOptions& options);

// Copies share the models and the counters; safe from several threads.
class Routes {
 public:
  Routes(std::vector<ServedModel> models, RouteOptions options);

  const std::vector<ServedModel>& models() const;
  const RouteOptions& options() const;

  // Returns at once, and does no work.
  Exchange open(HttpRequest request) const;

  // From now on /health and new work get 503. Work that has begun goes on.
  void drain() const;

  struct State;

 private:
  std::shared_ptr<State> state_;
};

}  // namespace nybble::server
