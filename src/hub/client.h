#pragma once

#include <functional>
#include <string>

#include "hub/http.h"
#include "hub/hub.h"
#include "hub/listing.h"
#include "hub/names.h"

namespace nybble::hub {

// The hub's API for one model, with retries. Failures of the hub are RemoteErrors.
class Client {
 public:
  // `attempts`: how many failures in a row end a request.
  Client(ModelId model, Connection settings, const FetchOptions& options, int attempts);

  std::string resolve_revision();
  Listing list(const std::string& commit);

  // Continues `part`, and renames it to `target` once its size and hash are right. The caller holds
  // the file's lock.
  void download(const std::string& commit, const std::string& name, const RemoteFile& file,
                const std::filesystem::path& part, const std::filesystem::path& target);

  // Shows `has_enough` ever more of the file's start, until it says so or the limit is reached.
  void read_start(const std::string& commit, const std::string& name, const RemoteFile& file,
                  const std::function<bool(std::string_view start)>& has_enough);

 private:
  std::string file_url(const std::string& commit, const std::string& name) const;
  Response get(const HttpRequest& request);
  std::function<void()> wait_reporter() const;
  Response get_json(const std::string& url, const std::function<void(std::string_view)>& parse);
  // A rise in `position`, the bytes in hand, earns a fresh set of attempts.
  void retry(const std::function<void()>& work,
             const std::function<std::uint64_t()>& position = {});
  RemoteError refusal(const Response& response, const std::string& file) const;
  RemoteError gated() const;

  ModelId model_;
  Http http_;
  const FetchOptions& options_;
  int attempts_;
  std::string token_fault_;  // once the hub has refused the token, which is then no longer sent
};

}  // namespace nybble::hub
