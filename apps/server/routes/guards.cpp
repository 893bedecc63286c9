#include "server/routes/guards.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <random>

#include "base/ascii.h"
#include "base/error.h"
#include "base/process_identity.h"
#include "server/routes/fields.h"
#include "server/routes/refusal.h"

namespace nybble::server {
namespace {

// `name` is in lower case. A repeated header is refused, since a proxy might read the other one.
std::optional<std::string_view> find_header(const HttpRequest& request, std::string_view name) {
  std::optional<std::string_view> found;
  for (const auto& [key, value] : request.headers) {
    if (key.size() != name.size() || lowercased(key) != name) continue;
    if (found) throw Refusal(400, fmt::format("the request has two {} headers", name));
    found = value;
  }
  return found;
}

bool has_only(std::string_view text, std::string_view allowed) {
  return text.find_first_not_of(allowed) == std::string_view::npos;
}

std::string_view without_port(std::string_view host) {
  const std::size_t colon = host.find_last_not_of("0123456789");
  return colon != std::string_view::npos && host[colon] == ':' ? host.substr(0, colon) : host;
}

bool is_ip_address(std::string_view name) {
  if (name.starts_with('[') && name.ends_with(']')) {
    return has_only(name.substr(1, name.size() - 2), "0123456789abcdef:.");
  }
  return has_only(name, "0123456789.");
}

bool is_localhost(std::string_view name) {
  if (name.ends_with('.')) name.remove_suffix(1);
  return name == "localhost" || name.ends_with(".localhost");
}

// No public site can register one of these. But the local network resolves them, and under mDNS any
// machine on it may claim a name in .local, serve a page there, and then point it at this one.
bool is_private_name(std::string_view name) {
  static const std::string kOwnName = lowercased(host_name());
  if (name.ends_with('.')) name.remove_suffix(1);
  return name == kOwnName || name.ends_with(".local") || name.ends_with(".internal") ||
         name.ends_with(".home.arpa");
}

// A desktop app, or a page that this machine serves. "null" is neither: any site can send it.
bool is_local_origin(std::string_view origin) {
  constexpr std::string_view kSeparator = "://";
  constexpr auto kAppSchemes =
      std::to_array<std::string_view>({"app", "file", "tauri", "vscode-file", "vscode-webview"});
  const std::size_t end = origin.find(kSeparator);
  if (end == std::string_view::npos) return false;
  const std::string_view scheme = origin.substr(0, end);
  if (scheme != "http" && scheme != "https") return std::ranges::count(kAppSchemes, scheme) > 0;
  const std::string_view name = without_port(origin.substr(end + kSeparator.size()));
  return is_localhost(name) || name == "[::1]" || name == "0.0.0.0" ||
         (name.starts_with("127.") && is_ip_address(name));
}

// A * at the end stands for the rest, as in "vscode-webview://*".
bool is_listed(const std::vector<std::string>& patterns, std::string_view text) {
  return std::ranges::any_of(patterns, [&](const std::string& given) {
    const std::string pattern = lowercased(given);
    return pattern.ends_with('*') ? text.starts_with(pattern.substr(0, pattern.size() - 1))
                                  : text == pattern;
  });
}

// Takes the same time however much of the key is right.
bool equals_secret(std::string_view given, std::string_view secret) {
  std::size_t difference = given.size() ^ secret.size();
  for (std::size_t at = 0; at < given.size(); ++at) {
    difference |= static_cast<unsigned char>(given[at] ^ secret[at % secret.size()]);
  }
  return difference == 0;
}

// Whether a * at its end, if any, stands for a whole name or a port: "https://a.example*" would let
// in "https://a.example.net".
bool has_sound_wildcard(std::string_view pattern) {
  const std::size_t star = pattern.find('*');
  return star == std::string_view::npos ||
         (star + 1 == pattern.size() && (pattern.ends_with("://*") || pattern.ends_with(":*")));
}

}  // namespace

std::string new_api_key() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

std::string describe_body_limit(const RouteOptions& options) {
  return fmt::format("the body is over the server's limit of {} bytes", options.max_body_bytes);
}

void check_route_options(const RouteOptions& options) {
  if (options.max_requests < 1) {
    fail(ErrorKind::invalid_argument, "max_requests is {}, but must be at least 1",
         options.max_requests);
  }
  check_sampling(options.sampling);
  if (!is_printable(options.api_key) || options.api_key.find(' ') != std::string::npos) {
    fail(ErrorKind::invalid_argument,
         "the API key must be printable ASCII with no spaces, or no client could send it");
  }
  for (const std::string& host : options.allowed_hosts) {
    if (host == "*" || (!host.empty() && host.find_first_of(":/*") == std::string::npos)) continue;
    fail(ErrorKind::invalid_argument,
         "the allowed host {} must be a name with no port, such as desk.local, or *",
         excerpt(host));
  }
  for (const std::string& origin : options.allowed_origins) {
    const std::size_t scheme = origin.find("://");
    if (origin == "*" || (scheme != std::string::npos && has_sound_wildcard(origin) &&
                          origin.find('/', scheme + 3) == std::string::npos)) {
      continue;
    }
    fail(ErrorKind::invalid_argument,
         "the allowed origin {} must have no path, and be like https://chat.example, "
         "http://localhost:*, app://* or *",
         excerpt(origin));
  }
}

Headers check_caller(const HttpRequest& request, const RouteOptions& options) {
  const std::string host = lowercased(find_header(request, "host").value_or(""));
  const std::string_view name = without_port(host);
  const bool is_trusted =
      is_ip_address(name) || is_localhost(name) || is_listed(options.allowed_hosts, name);
  if (!is_trusted && !is_private_name(name)) {
    throw Refusal(403,
                  fmt::format("the host {} is not allowed; start the server with --allow-host",
                              excerpt(name)),
                  "", "host_not_allowed");
  }

  const std::optional<std::string_view> stated = find_header(request, "origin");
  if (!stated) return {};
  const std::string origin = lowercased(*stated);
  if (origin == "http://" + host || origin == "https://" + host) {
    // A page under a private name may be another machine's, which would not have the key.
    if (is_trusted || !options.api_key.empty() || is_listed(options.allowed_origins, origin)) {
      return {};
    }
    throw Refusal(403,
                  fmt::format("a page at {} may not call a server that has no key; start the "
                              "server with --allow-host or --api-key",
                              excerpt(name)),
                  "", "origin_not_allowed");
  }
  if (!is_printable(origin) ||
      !(is_local_origin(origin) || is_listed(options.allowed_origins, origin))) {
    throw Refusal(403,
                  fmt::format("the origin {} is not allowed; start the server with --allow-origin",
                              excerpt(origin)),
                  "", "origin_not_allowed");
  }
  Headers headers = {{"Access-Control-Allow-Origin", std::string(*stated)},
                     {"Access-Control-Expose-Headers", "Retry-After"},
                     {"Vary", "Origin"}};
  if (request.method != "OPTIONS") return headers;
  headers.emplace_back("Access-Control-Allow-Methods", "GET, POST");
  if (const auto asked = find_header(request, "access-control-request-headers");
      asked && is_printable(*asked)) {
    headers.emplace_back("Access-Control-Allow-Headers", *asked);
  }
  return headers;
}

std::optional<std::string_view> presented_key(const HttpRequest& request) {
  constexpr std::string_view kScheme = "bearer ";
  const std::string_view given = find_header(request, "authorization").value_or("");
  if (lowercased(given.substr(0, kScheme.size())) != kScheme) return std::nullopt;
  return given.substr(kScheme.size());
}

void check_api_key(const HttpRequest& request, const RouteOptions& options) {
  if (options.api_key.empty()) return;
  const std::optional<std::string_view> given = presented_key(request);
  if (!given) {
    throw Refusal(401, "this server needs its API key, as the header Authorization: Bearer KEY", "",
                  "invalid_api_key");
  }
  if (!equals_secret(*given, options.api_key)) {
    throw Refusal(401, "the API key is wrong", "", "invalid_api_key");
  }
}

std::size_t check_body(const HttpRequest& request, const RouteOptions& options) {
  std::uint64_t announced = 0;
  if (const auto length = find_header(request, "content-length")) {
    std::from_chars(length->data(), length->data() + length->size(), announced);
  }
  const std::size_t size = std::max<std::uint64_t>(announced, request.body.size());
  if (size > options.max_body_bytes) throw Refusal(413, describe_body_limit(options));
  if (const auto coding = find_header(request, "content-encoding");
      coding && lowercased(*coding) != "identity") {
    throw Refusal(
        415, fmt::format("the body's encoding is {}; send it as plain JSON", excerpt(*coding)));
  }
  return size;
}

}  // namespace nybble::server
