#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "server/routes/routes.h"

namespace nybble::server {

inline constexpr std::size_t kMaxHeadBytes = 32 << 10;  // the request line and the headers
inline constexpr double kLeastBodyBytesPerSecond = 256 << 10;

struct ListenOptions {
  std::string host = "127.0.0.1";
  int port = 8000;            // 0 takes a free one
  int max_connections = 256;  // more get 503
  // For a request's head, the wait for it included. Its body gets as long again, and more for each
  // byte that has come.
  double read_seconds = 30;
  double write_seconds = 60;  // for a client to take any of the bytes that wait for it
  double drain_seconds = 30;  // for the replies under way, once it stops
};

// HTTP/1.1 for Routes. One thread serves all the sockets and never waits for a model.
class HttpServer {
 public:
  // Takes the port. Clients that come before run() wait for it.
  explicit HttpServer(const ListenOptions& options);
  ~HttpServer();

  int port() const;
  std::string url() const;
  bool is_loopback() const;

  // Makes SIGTERM and Ctrl-C call `on_signal`, within run(), and then stop(). Call it before run().
  void stop_on_signals(std::function<void()> on_signal);

  // Serves until it has stopped and the last connection has closed.
  void run(const Routes& routes);

  // The first call takes no more work and lets replies finish; the next cancels them. Safe from any
  // thread.
  void stop();

  struct State;

 private:
  std::unique_ptr<State> state_;
};

}  // namespace nybble::server
