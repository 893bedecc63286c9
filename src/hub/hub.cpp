#include "hub/hub.h"

#include <algorithm>
#include <thread>

#include "base/checked.h"
#include "base/durable_file.h"
#include "base/paths.h"
#include "hub/cache.h"
#include "hub/client.h"
#include "hub/selection.h"
#include "model_files/gguf_names.h"

namespace nybble::hub {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

constexpr int kAttempts = 5;
constexpr int kBriefStallSeconds = 5;
constexpr std::chrono::milliseconds kLockPoll(100);

class Fetch {
 public:
  Fetch(const ModelId& model, const FetchOptions& options)
      : model_(model),
        options_(options),
        wanted_{.weights = options.weights,
                .projector = options.projector,
                .variant = model.variant,
                .for_transformers = options.for_transformers},
        cache_(options.cache ? *options.cache : cache_folder(), model.repository) {}

  fs::path run() {
    if (const auto cached = cache_.read_ref(model_.revision); cached && !options_.force) {
      select(*cached);
      if (listing_ && is_whole()) return result();
      if (is_usable(snapshot(), wanted_) && !has_damaged_weights()) {
        top_up();
        return result();
      }
    }
    if (offline()) {
      fail(ErrorKind::not_found, "it is not wholly in {}, and {}; unset that to download it",
           cache_.folder().parent_path().string(), why_offline());
    }
    Client client(model_, connection_settings(options_.token), options_, kAttempts);
    select(client.resolve_revision());
    complete(client);
    // Last, so that a failure leaves the revision with the snapshot that it had.
    cache_.write_ref(model_.revision, commit_);
    return result();
  }

 private:
  bool offline() const { return options_.offline || is_offline(); }
  std::string why_offline() const {
    return is_offline() ? "HF_HUB_OFFLINE is set" : "local_files_only is set";
  }

  // Everywhere else in this class, a file's name is relative to the subfolder.
  std::string full_name(const std::string& name) const {
    return (fs::path(options_.subfolder) / name).generic_string();
  }

  fs::path snapshot() const {
    const fs::path whole = cache_.snapshot(commit_);
    return options_.subfolder.empty() ? whole : whole / options_.subfolder;
  }

  Listing in_subfolder(const Listing& whole) const {
    const std::string prefix = full_name("");
    Listing inside;
    for (const auto& [name, file] : whole) {
      if (name.starts_with(prefix)) inside.emplace(name.substr(prefix.size()), file);
    }
    return inside;
  }

  bool is_cached(const std::string& name) const {
    return !options_.force && cache_.has(commit_, full_name(name), listing_->at(name));
  }

  fs::path result() const {
    const std::string file = gguf_file(listing_ ? *listing_ : list_folder(snapshot()), wanted_);
    return file.empty() ? snapshot() : snapshot() / file;
  }

  void select(const std::string& commit) {
    commit_ = commit;
    listing_ = cache_.read_listing(commit);
    if (listing_) listing_ = in_subfolder(*listing_);
  }

  void warn(const std::string& message) const {
    if (options_.on_warning) options_.on_warning(message);
  }

  Names missing(Names names) const {
    std::erase_if(names, [&](const std::string& name) { return is_cached(name); });
    return names;
  }

  Names missing_weights() const { return missing(weight_files(*listing_, snapshot(), wanted_)); }

  // A repository that was refused may have gained weights since, so that is not final here.
  bool is_whole() const {
    try {
      return missing(settings_files(*listing_, wanted_)).empty() && missing_weights().empty();
    } catch (const Error&) {
      return false;
    }
  }

  bool has_damaged_weights() const { return listing_ && !missing_weights().empty(); }

  // Another program cached enough to run, but perhaps not the template or the stop tokens. That is
  // worth one brief try, at the cached commit, and no failure.
  void top_up() {
    std::string obstacle = why_offline();
    if (!offline()) {
      Connection brief = connection_settings(options_.token);
      brief.stall_seconds = std::min(brief.stall_seconds, kBriefStallSeconds);
      try {
        Client client(model_, brief, options_, 1);
        return complete(client);
      } catch (const RemoteError& error) {
        obstacle = error.what();
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::io) throw;  // the cache may be read-only
        obstacle = error.what();
      }
    } else if (!listing_) {
      return;
    }
    std::string lacking;
    if (listing_) {
      for (const std::string& name : missing(settings_files(*listing_, wanted_))) {
        lacking += (lacking.empty() ? " without " : ", ") + name;
      }
    }
    warn(fmt::format("using the cached {}{}: {}", model_.repository,
                     listing_ ? lacking : " unchecked", obstacle));
  }

  void complete(Client& client) {
    const auto listed = listing_ ? std::nullopt : std::optional(client.list(commit_));
    if (listed) listing_ = in_subfolder(*listed);
    const Names settings = settings_files(*listing_, wanted_);
    download(client, missing(settings));
    try {
      if (listed) cache_.write_listing(commit_, *listed);
    } catch (const Error&) {
      // A read-only cache costs a request on each run, no more.
    }
    const Names weights = missing_weights();
    if (!weights.empty()) check_headers(client);
    download(client, weights);
  }

  void check_headers(Client& client) const {
    const std::string first = gguf_file(*listing_, wanted_);
    if (first.empty() || !options_.check_header) return;
    for (const std::string& name : gguf::part_names(first)) {
      const auto file = listing_->find(name);
      if (file == listing_->end() || is_cached(name)) continue;
      client.read_start(commit_, full_name(name), file->second,
                        [&](std::string_view start) { return options_.check_header(name, start); });
    }
  }

  void download(Client& client, const Names& names) const {
    require_space(names);
    for (const std::string& name : names) {
      const RemoteFile& file = listing_->at(name);
      FileLock lock(cache_.lock(file));
      wait_for(lock, name, file);
      if (is_cached(name)) continue;
      if (options_.force || !cache_.has_blob(file)) {
        client.download(commit_, full_name(name), file, cache_.partial_blob(file),
                        cache_.blob(file));
      }
      if (std::error_code error; options_.force) fs::remove(snapshot() / name, error);
      cache_.link(commit_, full_name(name), file);
    }
  }

  void wait_for(FileLock& lock, const std::string& name, const RemoteFile& file) const {
    if (lock.try_lock()) return;
    warn(fmt::format("waiting for another process that is downloading {}", name));
    bool reported = false;
    for (; !lock.try_lock(); std::this_thread::sleep_for(kLockPoll)) {
      const auto done = size_on_disk(cache_.partial_blob(file));
      if (options_.on_progress && done && *done < file.size) {
        options_.on_progress(name, *done, file.size);
        reported = true;
      }
    }
    if (reported && (cache_.has_blob(file) || is_cached(name))) {
      options_.on_progress(name, file.size, file.size);
    }
  }

  void require_space(const Names& names) const {
    std::size_t needed = 0;
    for (const std::string& name : names) {
      const RemoteFile& file = listing_->at(name);
      if (cache_.has_blob(file)) continue;
      const std::uint64_t kept = size_on_disk(cache_.partial_blob(file)).value_or(0);
      needed = checked_add(needed, file.size - std::min(file.size, kept), "the download");
    }
    std::error_code error;
    const fs::space_info disk = fs::space(cache_.folder(), error);
    // Some network file systems report no size at all.
    if (!error && disk.capacity > 0 && disk.available < needed) {
      fail(ErrorKind::io,
           "it needs {} MB more in {}, which has {} MB free; free some space, or set HF_HUB_CACHE "
           "to a folder on another disk",
           divide_up<std::size_t>(needed, 1'000'000), cache_.folder().parent_path().string(),
           disk.available / 1'000'000);
    }
  }

  const ModelId& model_;
  const FetchOptions& options_;
  Wanted wanted_;
  ModelCache cache_;
  std::string commit_;
  std::optional<Listing> listing_;
};

}  // namespace

fs::path fetch(std::string_view id, const FetchOptions& options) {
  const auto model = parse_model_id(id);
  if (!model) {
    fail(ErrorKind::invalid_argument,
         "'{}' is not a Hugging Face model id, which looks like owner/name, owner/name:Q4_K_M or "
         "owner/name@revision",
         printable(id));
  }
  try {
    return Fetch(*model, options).run();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::cancelled) throw;
    fail(error.kind(), "cannot get the model {}: {}", id, error.what());
  }
}

}  // namespace nybble::hub
