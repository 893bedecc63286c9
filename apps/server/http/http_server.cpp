// The only file that includes Boost, which is slow to compile. It drives Beast's parser directly,
// since a read must stay pending during a reply to notice a client that leaves.
#include "server/http/http_server.h"

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <set>
#include <utility>  // Asio 1.74 needs it, and does not include it
// clang-format off
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
// clang-format on

#include "base/error.h"
#include "base/serving.h"

namespace nybble::server {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using Clock = std::chrono::steady_clock;
using Failure = boost::system::error_code;

// Closing a socket with unread bytes resets it, and the client may lose the response. So the last
// response is followed by this long of discarding what comes.
constexpr double kLingerSeconds = 2;
// Besides one for each request that may wait for a model: /health answers however busy it is.
constexpr int kSpareWorkers = 4;

Clock::duration lasting(double seconds) {
  return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

template <typename View>
std::string copied(View view) {
  return {view.data(), view.size()};
}

// The parser's body holds only the bytes that came last, so it reserves no room for all of them.
struct LatestBytes : http::string_body {
  struct reader : http::string_body::reader {  // NOLINT(readability-identifier-naming)
    using http::string_body::reader::reader;
    void init(const boost::optional<std::uint64_t>& /*length*/, Failure& failure) { failure = {}; }
  };
};

class Connection;

}  // namespace

// All of it belongs to the thread in run().
struct HttpServer::State {
  void listen();
  void accept(bool failed);
  void forget(Connection* connection);
  void await_signal();
  void stop();

  ListenOptions options;
  const Routes* routes = nullptr;
  asio::thread_pool* workers = nullptr;
  std::function<void()> on_signal;
  std::set<Connection*> connections;
  int stops = 0;

  asio::io_context io{1};
  tcp::acceptor acceptor{io};
  tcp::endpoint address;
  asio::steady_timer accept_pause{io};
  asio::steady_timer drain_limit{io};
  asio::signal_set signals{io};
};

namespace {

// Lives while a read, a write or a worker is under way for it.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(HttpServer::State& server, tcp::socket socket)
      : server_(server), socket_(std::move(socket)), timer_(server.io) {
    server_.connections.insert(this);
  }
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() { server_.forget(this); }

  void start() {
    Failure ignored;
    socket_.set_option(tcp::no_delay(true), ignored);
    receive();
    await_request();
    if (const int most = server_.options.max_connections; std::ssize(server_.connections) > most) {
      refuse(503, fmt::format("the server has its limit of {} connections; try again soon", most));
    }
  }

  // The first stop ends idle connections, the second the replies, and the third all that is left.
  void stop(int stops) {
    keep_alive_ = false;
    if (stops > 1 && exchange_) exchange_->cancel();
    if (stops > 2 || is_idle()) close();
  }

 private:
  enum class Phase : std::uint8_t { reading, answering, closing };

  bool is_idle() const { return phase_ == Phase::reading && !parser_->got_some(); }

  void close() {
    phase_ = Phase::closing;
    if (exchange_) exchange_->cancel();
    Failure ignored;
    socket_.close(ignored);
  }

  void set_deadline(Clock::time_point time) {
    timer_.expires_at(time);
    timer_.async_wait([weak = weak_from_this()](Failure failure) {
      const auto self = weak.lock();
      if (failure || !self || self->timer_.expiry() > Clock::now()) return;
      if (self->phase_ != Phase::reading || self->is_idle()) return self->close();
      self->refuse(408, "the request came too slowly");
    });
  }

  void allow(double seconds) { set_deadline(Clock::now() + lasting(seconds)); }

  void receive() {
    socket_.async_read_some(asio::buffer(block_),
                            [self = shared_from_this()](Failure failure, std::size_t count) {
                              if (failure) return self->on_end_of_input();
                              self->take({self->block_.data(), count});
                              self->receive();
                            });
  }

  // The client may have closed only its own half, so a response that needs no model still goes out.
  void on_end_of_input() {
    if (phase_ != Phase::answering) return close();
    keep_alive_ = false;
    exchange_->cancel();
  }

  void take(std::string_view bytes) {
    if (phase_ == Phase::answering && inbox_.size() > kMaxHeadBytes) keep_alive_ = false;
    if (phase_ != Phase::reading && !keep_alive_) return;
    inbox_ += bytes;
    parse();
  }

  void await_request() {
    phase_ = Phase::reading;
    head_bytes_ = 0;
    body_bytes_ = 0;
    parser_.emplace();
    parser_->header_limit(kMaxHeadBytes);
    parser_->body_limit(server_.routes->options().max_body_bytes);
    allow(server_.options.read_seconds);
    parse();
  }

  void parse() try {
    std::string_view rest = inbox_;
    while (phase_ == Phase::reading && !rest.empty()) {
      const bool in_head = !parser_->is_header_done();
      Failure failure;
      const std::size_t used = parser_->put(asio::buffer(rest.data(), rest.size()), failure);
      rest.remove_prefix(used);
      head_bytes_ += in_head ? used : 0;
      const bool starved = failure == http::error::need_more;
      if (head_bytes_ > kMaxHeadBytes || (starved && rest.size() > kMaxHeadBytes)) {
        failure = http::error::header_limit;
      }
      if (failure == http::error::need_more) break;
      if (failure) return refuse_malformed(failure);
      if (in_head) on_head();
      if (!in_head) on_body();
      if (phase_ == Phase::reading && parser_->is_done()) {
        answer(parser_->keep_alive() && takes_chunks_);
      }
    }
    inbox_.erase(0, inbox_.size() - rest.size());
    if (phase_ == Phase::reading && parser_->is_header_done()) {
      const auto received = static_cast<double>(body_bytes_);
      set_deadline(body_start_ +
                   lasting(server_.options.read_seconds + received / kLeastBodyBytesPerSecond));
    }
  } catch (const std::exception&) {
    close();  // no memory for the body
  }

  void open_exchange() {
    const auto& message = parser_->get();
    HttpRequest request{.method = copied(message.method_string()),
                        .target = copied(message.target())};
    for (const auto& field : message) {
      request.headers.emplace_back(copied(field.name_string()), copied(field.value()));
    }
    wants_body_ = request.method != "HEAD";
    takes_chunks_ = message.version() >= 11;
    exchange_.emplace(server_.routes->open(std::move(request)));
  }

  void on_head() {
    open_exchange();
    body_start_ = Clock::now();
    if (parser_->is_done()) return;
    if (!exchange_->admit()) return answer(false);
    if (takes_chunks_ && parser_->get().count(http::field::expect) > 0) {
      // Nothing else is being written, so it fits the socket's buffer or the client reads nothing.
      Failure failure;
      socket_.non_blocking(true, failure);
      constexpr std::string_view kContinue = "HTTP/1.1 100 Continue\r\n\r\n";
      if (socket_.write_some(asio::buffer(kContinue.data(), kContinue.size()), failure) !=
          kContinue.size()) {
        close();
      }
    }
  }

  void on_body() {
    std::string& latest = parser_->get().body();
    body_bytes_ += latest.size();
    const bool taken = exchange_->add_body(latest);
    latest.clear();
    if (!taken) answer(false);
  }

  void refuse_malformed(Failure failure) {
    if (failure == http::error::body_limit) {
      refuse(413, describe_body_limit(server_.routes->options()));
    } else if (failure == http::error::header_limit) {
      refuse(431, fmt::format("the headers are over the limit of {} bytes", kMaxHeadBytes));
    } else {
      refuse(400, "the request is not valid HTTP/1.1: " + failure.message());
    }
  }

  void refuse(int status, std::string_view message) {
    if (!exchange_) open_exchange();
    exchange_->refuse(status, message);
    answer(false);
  }

  void answer(bool keep_alive) {
    phase_ = Phase::answering;
    keep_alive_ = keep_alive && server_.stops == 0;
    pull(true);
  }

  // A worker waits for the next piece. None waits for the client.
  void pull(bool first) {
    timer_.expires_at(Clock::time_point::max());
    asio::post(*server_.workers, [self = shared_from_this(), first]() mutable {
      const ResponseHead* head = nullptr;
      std::optional<std::string> piece;
      try {
        head = &self->exchange_->head();
        piece = first && head->streamed ? std::string() : self->exchange_->read();
      } catch (const std::exception&) {
        head = nullptr;  // not even memory for an error
      }
      asio::io_context& io = self->server_.io;
      asio::post(io, [owner = std::move(self), head, first, bytes = std::move(piece)] {
        if (head == nullptr || owner->phase_ != Phase::answering) return owner->close();
        owner->send(*head, first, bytes);
      });
    });
  }

  void write_head(const ResponseHead& head, std::size_t length) {
    outbox_ = fmt::format("HTTP/1.1 {} {}\r\n", head.status,
                          copied(http::obsolete_reason(http::int_to_status(head.status))));
    for (const auto& [name, value] : head.headers)
      outbox_ += fmt::format("{}: {}\r\n", name, value);
    if (!keep_alive_) outbox_ += "Connection: close\r\n";
    if (head.streamed && takes_chunks_) outbox_ += "Transfer-Encoding: chunked\r\n";
    if (!head.streamed && head.status != 204) {
      outbox_ += fmt::format("Content-Length: {}\r\n", length);
    }
    outbox_ += "\r\n";
  }

  void send(const ResponseHead& head, bool first, const std::optional<std::string>& piece) {
    const std::string_view bytes = piece ? std::string_view(*piece) : std::string_view();
    outbox_.clear();
    if (first) write_head(head, bytes.size());
    if (head.streamed && takes_chunks_ && !first) {
      outbox_ += fmt::format("{:x}\r\n{}\r\n", bytes.size(), bytes);  // the last is empty
    } else if (wants_body_) {
      outbox_ += bytes;
    }
    flush(0, !head.streamed || !piece);
  }

  void flush(std::size_t written, bool last) {
    if (written == outbox_.size()) return last ? finish() : pull(false);
    allow(server_.options.write_seconds);
    socket_.async_write_some(
        asio::buffer(outbox_) + written,
        [self = shared_from_this(), written, last](Failure failure, std::size_t count) {
          if (failure || self->phase_ != Phase::answering) return self->close();
          self->flush(written + count, last);
        });
  }

  void finish() {
    std::string().swap(outbox_);
    exchange_.reset();
    if (keep_alive_) return await_request();
    phase_ = Phase::closing;
    Failure ignored;
    socket_.shutdown(tcp::socket::shutdown_send, ignored);
    allow(kLingerSeconds);
  }

  HttpServer::State& server_;
  tcp::socket socket_;
  asio::steady_timer timer_;
  Phase phase_ = Phase::reading;
  bool keep_alive_ = false;
  bool wants_body_ = true;
  bool takes_chunks_ = true;

  std::array<char, 16 << 10> block_{};
  std::string inbox_;  // what the parser has not taken
  std::optional<http::request_parser<LatestBytes>> parser_;
  std::size_t head_bytes_ = 0;
  std::size_t body_bytes_ = 0;
  Clock::time_point body_start_;

  std::optional<Exchange> exchange_;  // from the end of the request's head
  std::string outbox_;
};

}  // namespace

void HttpServer::State::listen() try {
  const auto found = tcp::resolver(io).resolve(options.host, std::to_string(options.port));
  // Most clients of "localhost" try 127.0.0.1, and not all try ::1.
  address = found.begin()->endpoint();
  for (const auto& entry : found) {
    if (!address.address().is_v4() && entry.endpoint().address().is_v4()) address = entry;
  }
  acceptor.open(address.protocol());
  acceptor.set_option(tcp::acceptor::reuse_address(kReusingAddressesIsSafe));
  acceptor.bind(address);
  acceptor.listen();
  address = acceptor.local_endpoint();
} catch (const boost::system::system_error& error) {
  fail(ErrorKind::network, "cannot listen on port {} of {}: {}; choose another port or host",
       options.port, options.host, error.code().message());
}

// With no descriptor left, or as many clients being turned away as served, new ones wait.
void HttpServer::State::accept(bool failed) {
  if (stops > 0) return;
  if (failed || std::ssize(connections) >= 2 * options.max_connections) {
    accept_pause.expires_after(lasting(0.05));
    accept_pause.async_wait([this](Failure /*failure*/) { accept(false); });
    return;
  }
  acceptor.async_accept([this](Failure failure, tcp::socket socket) {
    if (!failure && stops == 0) std::make_shared<Connection>(*this, std::move(socket))->start();
    accept(failure.failed());
  });
}

void HttpServer::State::forget(Connection* connection) {
  connections.erase(connection);
  if (stops > 0 && connections.empty()) io.stop();
}

void HttpServer::State::await_signal() {
  signals.async_wait([this](Failure failure, int /*signal*/) {
    if (failure) return;
    on_signal();
    stop();
    await_signal();
  });
}

void HttpServer::State::stop() {
  ++stops;
  routes->drain();
  Failure ignored;
  acceptor.close(ignored);
  for (Connection* connection : connections) connection->stop(stops);
  if (connections.empty()) io.stop();
  drain_limit.expires_after(lasting(stops == 1 ? options.drain_seconds : kLingerSeconds));
  drain_limit.async_wait([this](Failure failure) {
    if (!failure) stop();
  });
}

HttpServer::HttpServer(const ListenOptions& options) : state_(std::make_unique<State>()) {
  state_->options = options;
  state_->listen();
}

HttpServer::~HttpServer() = default;

int HttpServer::port() const { return state_->address.port(); }

std::string HttpServer::url() const {
  const asio::ip::address host = state_->address.address();
  return fmt::format(fmt::runtime(host.is_v6() ? "http://[{}]:{}" : "http://{}:{}"),
                     host.to_string(), port());
}

bool HttpServer::is_loopback() const { return state_->address.address().is_loopback(); }

void HttpServer::stop_on_signals(std::function<void()> on_signal) {
  state_->on_signal = std::move(on_signal);
  for (const int signal : kStopSignals) state_->signals.add(signal);
  state_->await_signal();
}

void HttpServer::run(const Routes& routes) {
  asio::thread_pool workers(static_cast<std::size_t>(routes.options().max_requests) +
                            kSpareWorkers);
  state_->routes = &routes;
  state_->workers = &workers;
  const auto busy = asio::make_work_guard(state_->io);
  state_->accept(false);
  state_->io.run();
  workers.join();
}

void HttpServer::stop() {
  asio::post(state_->io, [state = state_.get()] { state->stop(); });
}

}  // namespace nybble::server
