#include "server/routes/routes.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <exception>
#include <new>

#include "base/error.h"
#include "base/percent_coding.h"
#include "server/page/page.h"
#include "server/routes/call.h"
#include "server/routes/guards.h"
#include "server/routes/refusal.h"
#include "server/routes/request_memory.h"

namespace nybble::server {

struct Routes::State {
  State(std::vector<ServedModel> served, RouteOptions given)
      : models(std::move(served)), options(std::move(given)), catalog(models), memory(options) {}

  const std::vector<ServedModel> models;
  const RouteOptions options;
  const Catalog catalog;
  Metrics metrics;
  RequestMemory memory;
  std::atomic<int> in_flight = 0;
  std::atomic<bool> draining = false;
};

namespace {

constexpr int kClientLeft = 499;  // nginx's convention

enum class Access : std::uint8_t {
  open,   // needs no API key
  keyed,  // answers at once
  work    // takes one of max_requests
};

struct Route {
  std::string_view method;
  std::string_view path;  // one that ends in a slash takes all below it
  Access access;
  Response (*handler)(Call&, const Fields&);  // null for those about the server itself
};

constexpr Route kPageRoute{"GET", "/", Access::open, nullptr};
constexpr auto kRoutes = std::to_array<Route>({
    {"POST", "/v1/chat/completions", Access::work, openai_chat},
    {"POST", "/v1/completions", Access::work, openai_completions},
    {"POST", "/v1/embeddings", Access::work, openai_embeddings},
    {"POST", "/v1/rerank", Access::work, rerank_documents},
    {"GET", "/v1/models", Access::keyed, openai_models},
    {"GET", "/v1/models/", Access::keyed, openai_model},
    {"POST", "/api/chat", Access::work, ollama_chat},
    {"POST", "/api/generate", Access::work, ollama_generate},
    {"POST", "/api/embed", Access::work, ollama_embed},
    {"POST", "/api/embeddings", Access::work, ollama_embeddings},
    {"GET", "/api/tags", Access::keyed, ollama_tags},
    {"GET", "/api/ps", Access::keyed, ollama_tags},
    {"POST", "/api/show", Access::keyed, ollama_show},
    {"GET", "/api/version", Access::keyed, ollama_version},
    {"GET", "/health", Access::open, nullptr},
    {"GET", "/metrics", Access::keyed, nullptr},
});

// Decoded, and without the query or a slash at its end.
std::string path_of(std::string_view target) {
  target = target.substr(0, target.find('?'));
  if (target.size() > 1 && target.ends_with('/')) target.remove_suffix(1);
  return percent_decoded(target);
}

const Route* find_route(std::string_view path) {
  for (const Route& route : kRoutes) {
    if (route.path.ends_with('/') ? path.starts_with(route.path) : path == route.path)
      return &route;
  }
  return page_file(path) ? &kPageRoute : nullptr;
}

Refusal no_such_route(std::string_view path) {
  const bool lacks_version = find_route(fmt::format("/v1{}", path)) != nullptr;
  return {404,
          fmt::format("there is no route {}{}", excerpt(path),
                      lacks_version ? "; an OpenAI client's base URL must end in /v1" : ""),
          "", "unknown_url"};
}

Refusal shutting_down() { return {503, "the server is shutting down", "", "shutting_down"}; }

Refusal too_busy(int limit) {
  return {429, fmt::format("the server has its limit of {} requests; try again soon", limit), "",
          "rate_limit_exceeded"};
}

int status_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::invalid_argument:
    case ErrorKind::unsupported:
    case ErrorKind::not_found:
      return 400;
    case ErrorKind::out_of_memory:
      return 503;
    case ErrorKind::cancelled:
      return kClientLeft;
    default:
      return 500;
  }
}

Json openai_error(const Refusal& refusal) {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  const char* type = refusal.status == 429 ? "rate_limit_error" : "invalid_request_error";
  return {{"message", refusal.what()},
          {"type", refusal.status >= 500 ? "server_error" : type},
          {"param", or_null(refusal.param)},
          {"code", or_null(refusal.code)}};
}

}  // namespace

struct Exchange::State {
  State(std::shared_ptr<Routes::State> routes, HttpRequest given)
      : server(std::move(routes)), request(std::move(given)) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    try {
      finish(kClientLeft);
    } catch (const std::exception&) {
      // Only a line of the log is lost.
    }
  }

  // Makes every check that needs only the request line and the headers.
  void admit() {
    cross_origin = check_caller(request, server->options);
    if (request.method == "OPTIONS") return;  // a browser asks without the key
    if (route == nullptr || route->access != Access::open) check_api_key(request, server->options);
    if (route == nullptr) throw no_such_route(path);
    if (request.method != route->method && (request.method != "HEAD" || route->method != "GET")) {
      throw Refusal(405, fmt::format("{} takes {}", route->path, route->method));
    }
    const std::size_t expected = check_body(request, server->options);
    if (expected > body_bytes) charge.check_room(kHeldBytesPerBodyByte * (expected - body_bytes));
    if (route->access != Access::work) return;
    if (server->draining) throw shutting_down();
    if (const int most = server->options.max_requests; server->in_flight >= most) {
      throw too_busy(most);
    }
  }

  void charge_body(std::size_t size) {
    if (size > server->options.max_body_bytes) {
      throw Refusal(413, describe_body_limit(server->options));
    }
    charge.add(kHeldBytesPerBodyByte * (size - body_bytes));
    body_bytes = size;
  }

  // Runs a step of receiving the request, unless an earlier one refused it.
  template <typename Step>
  bool passes(Step step) {
    if (verdict) return false;
    try {
      step();
      return true;
    } catch (const std::exception&) {
      verdict = current_refusal();
      return false;
    }
  }

  void take_place() {
    const int most = server->options.max_requests;
    for (int count = server->in_flight; !has_place;) {
      if (count >= most) throw too_busy(most);
      has_place = server->in_flight.compare_exchange_weak(count, count + 1);
    }
  }

  Response about_server() const {
    if (route->path == "/metrics") {
      return typed_response(
          "text/plain; version=0.0.4; charset=utf-8",
          server->metrics.render(server->catalog, server->in_flight, server->memory.held()));
    }
    if (route->path == "/health") {
      if (server->draining) throw shutting_down();
      return json_response({{"status", "ok"}});
    }
    const PageFile file = page_file(path).value();
    Response page = typed_response(file.content_type, std::string(file.bytes));
    for (const auto& [name, value] : kPageHeaders) page.head.headers.emplace_back(name, value);
    return page;
  }

  Response handle() {
    admit();
    if (request.method == "OPTIONS") return {.head = {.status = 204}};
    if (route->handler == nullptr) return about_server();
    if (route->access == Access::work) take_place();
    call.rest_of_path = path.substr(route->path.size());
    call.choices.client_key = presented_key(request).value_or("");
    charge_body(request.body.size());
    charge.add_scratch(bytes_to_read(request.body));
    const Json body = route->method == "POST" ? parse_limited(request.body, "the body")
                                              : Json(Json::value_t::object);
    std::string().swap(request.body);
    return route->handler(call, Fields(body));
  }

  // Translates the exception that is being handled.
  Refusal current_refusal() const {
    try {
      throw;
    } catch (const Refusal& refusal) {
      return refusal;
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::cancelled && server->draining) return shutting_down();
      return {status_of(error.kind()), error.what()};
    } catch (const std::bad_alloc&) {
      return {503, "the server is out of memory"};
    } catch (const std::exception& error) {
      return {500, error.what()};
    }
  }

  bool speaks_ollama() const { return path.starts_with("/api/"); }

  Json error_json(const Refusal& refusal) const {
    return {{"error", speaks_ollama() ? Json(refusal.what()) : openai_error(refusal)}};
  }

  void respond(Response given) {
    response = std::move(given);
    Headers& headers = response->head.headers;
    headers.insert(headers.end(), cross_origin.begin(), cross_origin.end());
    std::string().swap(request.body);
    // A stream keeps its prompt and images, and the transport copies a whole response.
    charge.settle(response->more ? body_bytes : 2 * response->body.size());
    if (!response->more) finish(response->head.status);
  }

  void respond(const Refusal& refusal) {
    Response error = json_response(error_json(refusal));
    const int status = error.head.status = refusal.status;
    Headers& headers = error.head.headers;
    headers.emplace_back("X-Content-Type-Options", "nosniff");  // it may quote the request
    if (status == 401) headers.emplace_back("WWW-Authenticate", "Bearer");
    if (status == 405) headers.emplace_back("Allow", route->method);
    if (status == 429 || status == 503) headers.emplace_back("Retry-After", "1");
    respond(std::move(error));
  }

  void continue_stream() {
    int status = 200;
    try {
      if (response->more(response->body)) return;
    } catch (const std::exception&) {
      const Refusal refusal = current_refusal();
      const std::string error = dump_json(error_json(refusal));
      response->body += speaks_ollama() ? error + "\n" : "data: " + error + "\n\n";
      status = refusal.status;
    }
    response->more = nullptr;
    finish(status);
  }

  // Before the last bytes go out, so that a client who has them finds its place free.
  void finish(int status) {
    if (std::exchange(finished, true)) return;
    call.choices.close();
    if (has_place) --server->in_flight;
    const std::string_view name = route != nullptr ? route->path : "other";
    const Usage& usage = call.choices.usage;
    server->metrics.count(name, status, call.seconds(), call.offer, usage);
    // Monitors and clients poll the routes that need no model.
    if (!server->options.on_log || (status < 400 && !has_place)) return;
    std::string line = fmt::format("{} {} in {:.3f} s", status, name, call.seconds());
    if (call.offer != nullptr) {
      line += fmt::format(": {}, {} prompt tokens ({} cached), {} output", call.offer->name,
                          usage.prompt_tokens, usage.cached_tokens, usage.output_tokens);
    }
    server->options.on_log(line);
  }

  const std::shared_ptr<Routes::State> server;
  Charge charge{server->memory};
  HttpRequest request;
  std::size_t body_bytes = 0;  // how many of the body's bytes are charged so far
  const std::string path = path_of(request.target);
  const Route* const route = find_route(path);
  Call call{.catalog = server->catalog, .options = server->options, .charge = charge};
  Headers cross_origin;
  std::optional<Refusal> verdict;  // reached before the body came
  std::optional<Response> response;
  bool has_place = false;
  bool finished = false;
};

Exchange::Exchange(std::unique_ptr<State> state) : state_(std::move(state)) {}
Exchange::Exchange(Exchange&&) noexcept = default;
Exchange& Exchange::operator=(Exchange&&) noexcept = default;
Exchange::~Exchange() = default;

bool Exchange::admit() {
  return state_->passes([&] { state_->admit(); });
}

bool Exchange::add_body(std::string_view piece) {
  return state_->passes([&] {
    state_->charge_body(state_->request.body.size() + piece.size());
    state_->request.body += piece;
  });
}

void Exchange::refuse(int status, std::string_view message) {
  state_->verdict.emplace(status, std::string(message));
}

const ResponseHead& Exchange::head() {
  if (!state_->response) {
    try {
      state_->verdict ? state_->respond(*state_->verdict) : state_->respond(state_->handle());
    } catch (const std::exception&) {
      state_->respond(state_->current_refusal());
    }
  }
  return state_->response->head;
}

std::optional<std::string> Exchange::read() {
  head();
  Response& response = *state_->response;
  while (response.body.empty() && response.more) state_->continue_stream();
  if (response.body.empty()) return std::nullopt;
  return std::exchange(response.body, {});
}

void Exchange::cancel() { state_->call.choices.cancel(); }

Routes::Routes(std::vector<ServedModel> models, RouteOptions options) {
  check_route_options(options);
  state_ = std::make_shared<State>(std::move(models), std::move(options));
}

const std::vector<ServedModel>& Routes::models() const { return state_->models; }

const RouteOptions& Routes::options() const { return state_->options; }

Exchange Routes::open(HttpRequest request) const {
  return Exchange(std::make_unique<Exchange::State>(state_, std::move(request)));
}

void Routes::drain() const { state_->draining = true; }

}  // namespace nybble::server
