#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "hub/settings.h"
#include "nybble/error.h"

namespace nybble::hub {

// A failure of the hub or of the way to it, as against one of this machine or of the caller.
class RemoteError : public Error {
 public:
  RemoteError(ErrorKind kind, const std::string& message, bool is_transient = false)
      : Error(kind, message), transient(is_transient) {}

  bool transient;                                   // another try may succeed
  std::optional<std::chrono::seconds> retry_after;  // as the server asked
};

struct Response {
  int status = 0;
  bool from_hub = false;  // and not from where a redirect led
  bool sent_token = false;
  std::map<std::string, std::string> headers;  // names in lower case

  bool ok() const { return status == 200 || status == 206; }
  std::string header(const std::string& name) const;  // empty if absent
};

struct HttpRequest {
  std::string url;
  std::uint64_t first_byte = 0;
  std::function<void(const Response&, std::string_view bytes)> on_body;  // only if ok()
  std::function<void()> on_wait;  // about once a second at least, even when nothing arrives
};

// GET over one kept connection. It follows redirects itself, so that the token goes only to the
// endpoint's scheme, host and port, and never again once a redirect has left them.
class Http {
 public:
  explicit Http(Connection settings);

  const Connection& settings() const { return settings_; }
  const std::string& origin() const { return origin_; }

  void forget_token() { settings_.token.clear(); }

  // Any status is returned. Throws RemoteError where there is none, and what a callback throws.
  Response get(const HttpRequest& request);

 private:
  Response get_once(const std::string& url, const HttpRequest& request, bool to_hub);

  Connection settings_;
  std::string origin_;
  std::unique_ptr<void, void (*)(void*)> curl_;
  bool has_answered_ = false;
};

}  // namespace nybble::hub
