#include "hub/client.h"

#include <algorithm>
#include <charconv>
#include <sstream>
#include <thread>
#include <utility>

#include "base/error.h"
#include "hub/partial_download.h"

namespace nybble::hub {
namespace {

constexpr std::size_t kMaxAnswerBytes = std::size_t{64} << 20;
constexpr int kMaxPages = 1000;
constexpr std::size_t kMaxListedFiles = 100'000;
constexpr std::chrono::milliseconds kFirstPause(500);
constexpr std::chrono::seconds kLongestPause(301);  // the hub counts requests over five minutes
constexpr std::size_t kMaxStartBytes = std::size_t{64} << 20;

// A longer wait is reported as progress on no file, which lets the caller abandon it.
constexpr std::chrono::seconds kQuietWait(1);
using Clock = std::chrono::steady_clock;

// The address in `Link: <address>; rel="next"`, or nothing.
std::string next_page(const Response& response) {
  const std::string links = response.header("link");
  const std::size_t relation = links.find("rel=\"next\"");
  const std::size_t begin = links.rfind('<', relation);
  if (relation == std::string::npos || begin == std::string::npos) return "";
  return links.substr(begin + 1, links.find('>', begin) - begin - 1);
}

std::optional<std::chrono::seconds> leading_seconds(std::string_view text) {
  unsigned seconds = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), seconds).ec != std::errc()) return {};
  return std::chrono::seconds(seconds);
}

// `RateLimit: "api";r=0;t=55` says that no requests remain for 55 seconds, rounded down. It may
// list several limits.
std::optional<std::chrono::seconds> until_limits_reset(const Response& response) {
  std::string text = response.header("ratelimit");
  std::erase(text, ' ');
  std::optional<std::chrono::seconds> longest;
  std::istringstream limits(text);
  for (std::string limit; std::getline(limits, limit, ',');) {
    const auto parameter = [&](std::string_view name) {
      const std::size_t at = limit.find(name);
      return leading_seconds(at == std::string::npos ? "" : limit.substr(at + name.size()));
    };
    const auto reset = parameter(";t=");
    if (!reset || parameter(";r=") > std::chrono::seconds(0)) continue;
    longest = std::max(longest, std::optional(*reset + std::chrono::seconds(1)));
  }
  return longest;
}

std::optional<std::chrono::seconds> retry_after(const Response& response) {
  auto pause = leading_seconds(response.header("retry-after"));
  if (!pause && response.status == 429) pause = until_limits_reset(response);
  return pause ? std::optional(std::min(*pause, kLongestPause)) : std::nullopt;
}

std::string describe_answer(const Response& response) {
  const std::string said = printable(response.header("x-error-message"));
  return fmt::format("HTTP {}{}{}", response.status, said.empty() ? "" : ": ", said);
}

}  // namespace

Client::Client(ModelId model, Connection settings, const FetchOptions& options, int attempts)
    : model_(std::move(model)),
      http_(std::move(settings)),
      options_(options),
      attempts_(attempts) {}

std::string Client::resolve_revision() {
  if (is_commit(model_.revision)) return model_.revision;
  std::string commit;
  get_json(fmt::format("{}/api/models/{}/revision/{}", http_.settings().endpoint, model_.repository,
                       escape_for_url(model_.revision)),
           [&](std::string_view text) { commit = parse_commit(text); });
  return commit;
}

Listing Client::list(const std::string& commit) {
  Listing listing;
  std::string url = fmt::format("{}/api/models/{}/tree/{}?recursive=true&expand=false",
                                http_.settings().endpoint, model_.repository, commit);
  for (int page = 0; page < kMaxPages; ++page) {
    url = next_page(get_json(url, [&](std::string_view text) { add_tree_page(listing, text); }));
    if (listing.size() > kMaxListedFiles) {
      throw RemoteError(ErrorKind::unsupported,
                        fmt::format("it has over {} files; download the model's own into a folder",
                                    kMaxListedFiles));
    }
    if (url.empty()) return listing;
  }
  throw RemoteError(ErrorKind::network,
                    fmt::format("its list of files goes on past {} pages", kMaxPages));
}

void Client::download(const std::string& commit, const std::string& name, const RemoteFile& file,
                      const std::filesystem::path& part, const std::filesystem::path& target) {
  const std::string url = file_url(commit, name);
  PartialDownload download(part, file);
  const auto report = [&] {
    if (options_.on_progress && download.size() < file.size) {
      options_.on_progress(name, download.size(), file.size);
    }
  };
  // Once is put down to a damaged part or a fault on the way; twice, to the server's copy.
  int restarts = 0;
  const auto discard = [&](std::string_view why) {
    download.clear();
    return RemoteError(ErrorKind::network, fmt::format("{} from {} {}", name, http_.origin(), why),
                       ++restarts < 2);
  };
  const auto fetch_rest = [&] {
    bool started = false;
    const auto on_body = [&](const Response& response, std::string_view bytes) {
      if (!std::exchange(started, true)) {
        if (response.status == 200) {
          download.clear();  // the server ignores ranges
        } else if (!response.header("content-range")
                        .starts_with(fmt::format("bytes {}-", download.size()))) {
          throw discard("starts at another byte than the one asked for");
        }
      }
      if (bytes.size() > file.size - download.size()) {
        throw discard(fmt::format("is longer than the {} bytes listed", file.size));
      }
      download.append(bytes);
    };
    const Response response =
        get({.url = url, .first_byte = download.size(), .on_body = on_body, .on_wait = report});
    if (response.status == 416) throw discard("cannot be resumed");
    if (!response.ok()) throw refusal(response, name);
    if (download.size() < file.size) {
      throw RemoteError(
          ErrorKind::network,
          fmt::format("{} ended after {} of {} bytes", name, download.size(), file.size), true);
    }
  };

  report();
  retry(
      [&] {
        if (download.size() < file.size) fetch_rest();
        if (!download.is_intact()) throw discard("does not match its listed hash");
      },
      [&] { return download.size(); });
  download.publish(target);
  if (options_.on_progress) options_.on_progress(name, file.size, file.size);
}

void Client::read_start(const std::string& commit, const std::string& name, const RemoteFile& file,
                        const std::function<bool(std::string_view)>& has_enough) {
  struct Enough {};
  std::string start;
  std::size_t shown = 0;
  const auto on_body = [&](const Response&, std::string_view bytes) {
    start += bytes;
    if (start.size() < std::min<std::uint64_t>(2 * shown, file.size)) return;
    shown = start.size();
    if (has_enough(start) || shown >= std::min<std::uint64_t>(kMaxStartBytes, file.size)) {
      throw Enough();
    }
  };
  try {
    retry([&] {
      start.clear();
      const Response response =
          get({.url = file_url(commit, name), .on_body = on_body, .on_wait = wait_reporter()});
      if (!response.ok()) throw refusal(response, name);
    });
  } catch (const Enough&) {
    // Throwing is how a callback ends a transfer.
  }
}

std::string Client::file_url(const std::string& commit, const std::string& name) const {
  return fmt::format("{}/{}/resolve/{}/{}", http_.settings().endpoint, model_.repository, commit,
                     escape_for_url(name, "/"));
}

// The hub refuses an expired token even for a public model, which needs none.
Response Client::get(const HttpRequest& request) {
  Response response = http_.get(request);
  if (response.status != 401 || !response.sent_token) return response;
  token_fault_ = fmt::format("the hub does not accept the token in {} ({})",
                             http_.settings().token_source, describe_answer(response));
  if (options_.on_warning) options_.on_warning(token_fault_ + "; going on without it");
  http_.forget_token();
  return http_.get(request);
}

std::function<void()> Client::wait_reporter() const {
  return [this, slow_from = Clock::now() + kQuietWait] {
    if (options_.on_progress && Clock::now() > slow_from) options_.on_progress("", 0, 0);
  };
}

Response Client::get_json(const std::string& url,
                          const std::function<void(std::string_view)>& parse) {
  const auto nonsense = [&](std::string_view why) {
    return RemoteError(
        ErrorKind::network,
        fmt::format("{} does not answer as a model hub does ({}); check any proxy or HF_ENDPOINT",
                    http_.origin(), printable(why)));
  };
  Response response;
  std::string body;
  const auto on_body = [&](const Response&, std::string_view bytes) {
    if (body.append(bytes).size() > kMaxAnswerBytes) throw nonsense("the answer has no end");
  };
  const auto on_wait = wait_reporter();
  retry([&] {
    body.clear();
    response = get({.url = url, .on_body = on_body, .on_wait = on_wait});
    if (!response.ok()) throw refusal(response, "");
  });
  try {
    parse(body);
  } catch (const Error& error) {
    throw error.kind() == ErrorKind::not_found ? gated() : nonsense(error.what());
  }
  return response;
}

void Client::retry(const std::function<void()>& work,
                   const std::function<std::uint64_t()>& position) {
  std::uint64_t furthest = position ? position() : 0;
  for (int failures = 0;;) {
    try {
      return work();
    } catch (const RemoteError& error) {
      if (position && position() > furthest) {
        furthest = position();
        failures = 0;
      }
      if (!error.transient || ++failures >= attempts_) throw;
      const std::chrono::milliseconds pause =
          error.retry_after ? *error.retry_after : kFirstPause * (1 << (failures - 1));
      if (options_.on_warning) {
        options_.on_warning(fmt::format("retrying in {:g} s: {} (try {} of {})",
                                        static_cast<double>(pause.count()) / 1000, error.what(),
                                        failures, attempts_));
      }
      const auto end = Clock::now() + pause;
      for (auto next = Clock::now() + kQuietWait; next < end; next += kQuietWait) {
        std::this_thread::sleep_until(next);
        if (options_.on_progress) options_.on_progress("", 0, 0);
      }
      std::this_thread::sleep_until(end);
    }
  }
}

RemoteError Client::gated() const {
  const Connection& settings = http_.settings();
  return {ErrorKind::network,
          fmt::format("it is gated; ask for access at https://huggingface.co/{} {}{}",
                      model_.repository,
                      settings.token.empty()
                          ? "and set HF_TOKEN to a token of that account"
                          : "from the account that owns the token in " + settings.token_source,
                      token_fault_.empty() ? "" : ": " + token_fault_)};
}

RemoteError Client::refusal(const Response& response, const std::string& file) const {
  const int status = response.status;
  const std::string code = response.header("x-error-code");
  const std::string answer = describe_answer(response);
  const std::string& source = http_.settings().token_source;

  if (code == "GatedRepo") return gated();
  if (code == "RevisionNotFound") {
    return {ErrorKind::not_found,
            fmt::format("it has no branch, tag or commit '{}'", model_.revision)};
  }
  if (status == 404 && !file.empty()) {
    return {ErrorKind::not_found, fmt::format("the hub lists {} but does not have it", file)};
  }
  // Asked without a token, the hub says 401 for a missing model as for a private one.
  if (response.from_hub && status == 401 && !token_fault_.empty()) {
    return {
        ErrorKind::network,
        fmt::format("{}, and has no such public model; replace the token, or check the spelling",
                    token_fault_)};
  }
  if (response.from_hub && (status == 404 || status == 401)) {
    return {ErrorKind::not_found,
            fmt::format("{} has no such model (HTTP {}); check the spelling, and for a private "
                        "model set HF_TOKEN to a token that may read it",
                        http_.origin(), status)};
  }
  if (response.from_hub && status == 403) {
    return {ErrorKind::network,
            fmt::format("{} denies access ({}); {}", http_.origin(), answer,
                        response.sent_token ? "check the permissions of the token in " + source
                                            : "if the model needs a token, set HF_TOKEN")};
  }
  // A file server's 403 is a signed address that has expired; the next try gets a new one.
  const bool transient = status >= 500 || status == 408 || status == 429 || status == 403;
  RemoteError error(
      ErrorKind::network,
      fmt::format("{} answers {}{}", response.from_hub ? http_.origin() : "the hub's file server",
                  answer, transient ? "; try again later" : ""),
      transient);
  error.retry_after = retry_after(response);
  return error;
}

}  // namespace nybble::hub
