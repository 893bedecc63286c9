#pragma once

#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "server/served.h"

// A plain HTTP client that shares no code with the server, and reaches only 127.0.0.1.
namespace nybble::testing {

class LoopbackSocket {
 public:
  LoopbackSocket() = default;
  LoopbackSocket(const LoopbackSocket&) = delete;
  LoopbackSocket& operator=(const LoopbackSocket&) = delete;
  ~LoopbackSocket() { close(descriptor_); }

 protected:
  static sockaddr_in address_of(int port) {
    return {.sin_family = AF_INET,
            .sin_port = htons(static_cast<std::uint16_t>(port)),
            .sin_addr = {htonl(INADDR_LOOPBACK)}};
  }

  const int descriptor_ = socket(AF_INET, SOCK_STREAM, 0);
};

// Tells whether anybody came.
class Listener : LoopbackSocket {
 public:
  Listener() {
    socklen_t size = sizeof address_;
    auto* address = reinterpret_cast<sockaddr*>(&address_);
    EXPECT_EQ(bind(descriptor_, address, size), 0);
    EXPECT_EQ(listen(descriptor_, 8), 0);
    getsockname(descriptor_, address, &size);
  }

  int port() const { return ntohs(address_.sin_port); }

  bool was_called() const {
    pollfd waiting{.fd = descriptor_, .events = POLLIN};
    return poll(&waiting, 1, 0) > 0;
  }

 private:
  sockaddr_in address_ = address_of(0);
};

inline std::string post_text(std::string_view path, std::string_view body,
                             std::string_view headers = "") {
  return fmt::format("POST {} HTTP/1.1\r\nHost: localhost\r\n{}Content-Length: {}\r\n\r\n{}", path,
                     headers, body.size(), body);
}

class Client : LoopbackSocket {
 public:
  explicit Client(int port, std::string_view first_bytes = "") {
    const timeval patience{.tv_sec = 120};  // only keeps a failure from hanging
    setsockopt(descriptor_, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    const sockaddr_in address = address_of(port);
    EXPECT_EQ(connect(descriptor_, reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
    write(first_bytes);
  }

  void write(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t count = send(descriptor_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
      if (count <= 0) return;
      bytes.remove_prefix(count);
    }
  }

  void stop_writing() const { shutdown(descriptor_, SHUT_WR); }

  // The status is 0 if none came.
  Answer read_head() {
    const std::string first = read_line();
    Answer answer{.status = first.starts_with("HTTP/1.1 ") ? std::stoi(first.substr(9)) : 0};
    for (std::string line; !(line = read_line()).empty();) {
      const std::size_t colon = line.find(": ");
      answer.headers.emplace_back(line.substr(0, colon), line.substr(colon + 2));
    }
    return answer;
  }

  std::string read_chunks() {
    std::string body;
    for (std::size_t size = 1; size > 0; read_line()) {
      size = std::stoul(read_line(), nullptr, 16);
      body += take(size);
    }
    return body;
  }

  Answer read() {
    Answer answer = read_head();
    const std::string length = answer.header("Content-Length");
    answer.body = answer.header("Transfer-Encoding") == "chunked"
                      ? read_chunks()
                      : take(length.empty() ? std::string::npos : std::stoul(length));
    return answer;
  }

  // With nothing more to read.
  bool was_closed() {
    char byte = 0;
    return pending_.empty() && recv(descriptor_, &byte, 1, 0) == 0;
  }

 private:
  bool fill() {
    std::array<char, 4096> block{};
    const ssize_t count = recv(descriptor_, block.data(), block.size(), 0);
    if (count > 0) pending_.append(block.data(), count);
    return count > 0;
  }

  std::string take(std::size_t count) {
    while (pending_.size() < count && fill()) {
    }
    std::string bytes = pending_.substr(0, count);
    pending_.erase(0, count);
    return bytes;
  }

  std::string read_line() {
    while (pending_.find("\r\n") == std::string::npos) {
      if (!fill()) return "";
    }
    std::string line = take(pending_.find("\r\n"));
    take(2);
    return line;
  }

  std::string pending_;
};

}  // namespace nybble::testing
