#include "hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <exception>
#include <filesystem>
#include <system_error>

#include "base/ascii.h"
#include "base/error.h"
#include "base/this_system.h"
#include "hub/names.h"

namespace nybble::hub {
namespace {

constexpr int kMaxRedirects = 10;
constexpr int kMaxConnectSeconds = 15;
constexpr std::size_t kMaxIgnoredBytes = 1 << 20;  // of an error page or a redirect

// "scheme://host:port", or nothing for what is not an HTTP address.
std::optional<std::string> origin_of(const std::string& address) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> url(curl_url(), curl_url_cleanup);
  if (curl_url_set(url.get(), CURLUPART_URL, address.c_str(), 0) != CURLUE_OK) return std::nullopt;
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    curl_url_get(url.get(), which, &text, CURLU_DEFAULT_PORT);
    const std::unique_ptr<char, void (*)(void*)> owner(text, curl_free);
    return lowercased(text != nullptr ? text : "");
  };
  const std::string scheme = part(CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") return std::nullopt;
  return fmt::format("{}://{}:{}", scheme, part(CURLUPART_HOST), part(CURLUPART_PORT));
}

// One request's state, and libcurl's callbacks. No exception may cross libcurl's frames.
struct Transfer {
  CURL* curl;
  const HttpRequest& request;
  Response response;
  std::size_t ignored_bytes = 0;
  std::exception_ptr thrown;

  template <typename Work>
  bool attempt(const Work& work) noexcept {
    try {
      if (!thrown) work();
    } catch (...) {
      thrown = std::current_exception();
    }
    return !thrown;
  }

  void read_status() {
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    response.status = static_cast<int>(status);
  }

  void add_header(std::string_view line) {
    if (line.starts_with("HTTP/")) response.headers.clear();  // a proxy's answer came before
    const std::size_t colon = line.find(':');
    if (colon == std::string_view::npos || response.headers.size() > 1000) return;
    response.headers[lowercased(line.substr(0, colon))] =
        trimmed(std::string(line.substr(colon + 1)));
  }

  static std::size_t on_header(char* data, std::size_t, std::size_t size, void* opaque) {
    auto& self = *static_cast<Transfer*>(opaque);
    return self.attempt([&] { self.add_header({data, size}); }) ? size : 0;
  }

  static std::size_t on_body(char* data, std::size_t, std::size_t size, void* opaque) {
    auto& self = *static_cast<Transfer*>(opaque);
    self.read_status();
    if (!self.response.ok()) return (self.ignored_bytes += size) > kMaxIgnoredBytes ? 0 : size;
    return self.attempt([&] { self.request.on_body(self.response, {data, size}); }) ? size : 0;
  }

  static int on_tick(void* opaque, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    auto& self = *static_cast<Transfer*>(opaque);
    return !self.request.on_wait || self.attempt(self.request.on_wait) ? 0 : 1;
  }
};

// A libcurl that came in a wheel looks where the distribution that built it keeps certificates.
bool has_own_certificates([[maybe_unused]] CURL* curl) {
#if CURL_AT_LEAST_VERSION(7, 84, 0)
  const char* file = nullptr;
  std::error_code error;
  return curl_easy_getinfo(curl, CURLINFO_CAINFO, &file) == CURLE_OK &&
         (file == nullptr || std::filesystem::exists(file, error));
#else
  return false;
#endif
}

// The distribution's file of trusted certificates, or empty.
std::string system_certificates() {
  for (const char* file : {"/etc/ssl/certs/ca-certificates.crt",  // Debian, Arch, Gentoo
                           "/etc/pki/tls/certs/ca-bundle.crt",    // Red Hat
                           "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  // Fedora
                           "/etc/ssl/ca-bundle.pem",                             // SUSE
                           "/etc/ssl/cert.pem"}) {
    if (std::error_code error; std::filesystem::is_regular_file(file, error)) return file;
  }
  return "";
}

void* open_curl() {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  CURL* curl = started == CURLE_OK ? curl_easy_init() : nullptr;
  if (curl == nullptr) fail(ErrorKind::network, "libcurl did not start");
  return curl;
}

}  // namespace

std::string Response::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

Http::Http(Connection settings)
    : settings_(std::move(settings)),
      origin_(origin_of(settings_.endpoint).value_or("")),
      curl_(open_curl(), curl_easy_cleanup) {
  if (origin_.empty()) {
    fail(ErrorKind::invalid_argument,
         "HF_ENDPOINT is '{}'; it must be an address like https://huggingface.co",
         printable(settings_.endpoint));
  }
  CURL* curl = curl_.get();
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "nybble");
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT,
                   long{std::min(settings_.stall_seconds, kMaxConnectSeconds)});
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, long{settings_.stall_seconds});
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L << 10);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, Transfer::on_header);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, Transfer::on_body);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, Transfer::on_tick);
  // On Windows, any user could make the folders that Linux keeps them in.
  if (kThisSystem == System::posix && settings_.certificate_file.empty() &&
      !has_own_certificates(curl)) {
    settings_.certificate_file = system_certificates();
  }
  if (!settings_.certificate_file.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, settings_.certificate_file.c_str());
  }
  if (!settings_.certificate_folder.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAPATH, settings_.certificate_folder.c_str());
  }
}

Response Http::get(const HttpRequest& request) {
  std::string url = request.url;
  bool to_hub = true;
  for (int hop = 0; hop <= kMaxRedirects; ++hop) {
    const auto origin = origin_of(url);
    if (!origin || (origin_.starts_with("https:") && !origin->starts_with("https:"))) {
      throw RemoteError(ErrorKind::network,
                        fmt::format("{} redirects to an unsafe address, '{}'", origin_,
                                    printable(url.substr(0, url.find('?')))));
    }
    to_hub = to_hub && origin == origin_;
    Response response = get_once(url, request, to_hub);
    const char* next = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &next);
    if (response.status / 100 != 3 || next == nullptr) return response;
    url = next;
  }
  throw RemoteError(ErrorKind::network,
                    fmt::format("{} redirects more than {} times", origin_, kMaxRedirects));
}

Response Http::get_once(const std::string& url, const HttpRequest& request, bool to_hub) {
  CURL* curl = curl_.get();
  const bool send_token = to_hub && !settings_.token.empty();
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
      send_token ? curl_slist_append(nullptr, ("Authorization: Bearer " + settings_.token).c_str())
                 : nullptr,
      curl_slist_free_all);
  const std::string range = fmt::format("{}-", request.first_byte);
  Transfer transfer{curl, request, {.from_hub = to_hub, .sent_token = send_token}};
  std::array<char, CURL_ERROR_SIZE> detail{};

  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_RANGE, request.first_byte > 0 ? range.c_str() : nullptr);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail.data());
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  const CURLcode code = curl_easy_perform(curl);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 1L);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, nullptr);

  if (transfer.thrown) std::rethrow_exception(transfer.thrown);
  transfer.read_status();
  has_answered_ = has_answered_ || transfer.response.status != 0;
  if (code == CURLE_OK || transfer.response.status >= 300) return transfer.response;

  const bool certificate =
      code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
  // A hub that was never within reach means no network, which retries only make slower to report.
  const bool unreachable = code == CURLE_COULDNT_RESOLVE_HOST || code == CURLE_COULDNT_CONNECT ||
                           code == CURLE_COULDNT_RESOLVE_PROXY || code == CURLE_OPERATION_TIMEDOUT;
  throw RemoteError(
      ErrorKind::network,
      fmt::format("the connection to {} failed ({}); {}", origin_of(url).value_or(""),
                  printable(detail[0] != 0 ? detail.data() : curl_easy_strerror(code)),
                  certificate ? "set SSL_CERT_FILE to a file of the certificates to trust"
                              : "check the network, and any proxy or HF_ENDPOINT"),
      !certificate && (has_answered_ || !unreachable));
}

}  // namespace nybble::hub
