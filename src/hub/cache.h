#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "hub/listing.h"

namespace nybble::hub {

// One model's part of huggingface_hub's cache:
//   models--OWNER--NAME/blobs/HASH              content; HASH.incomplete while it downloads
//   models--OWNER--NAME/snapshots/COMMIT/FILE   a relative link to a blob
//   models--OWNER--NAME/refs/REVISION           a commit id
//   models--OWNER--NAME/trees/COMMIT.json       the commit's Listing
//   .locks/models--OWNER--NAME/HASH.lock
class ModelCache {
 public:
  ModelCache(const std::filesystem::path& root, std::string repository);

  const std::filesystem::path& folder() const { return folder_; }
  std::filesystem::path snapshot(const std::string& commit) const;
  std::filesystem::path blob(const RemoteFile& file) const;
  std::filesystem::path partial_blob(const RemoteFile& file) const;
  std::filesystem::path lock(const RemoteFile& file) const;

  // A damaged record reads as none.
  std::optional<std::string> read_ref(const std::string& revision) const;
  std::optional<Listing> read_listing(const std::string& commit) const;
  void write_ref(const std::string& revision, const std::string& commit) const;
  void write_listing(const std::string& commit, const Listing& listing) const;

  bool has_blob(const RemoteFile& file) const;
  bool has(const std::string& commit, const std::string& name, const RemoteFile& file) const;
  // Puts the blob into the snapshot. The caller holds its lock.
  void link(const std::string& commit, const std::string& name, const RemoteFile& file) const;

 private:
  std::filesystem::path snapshot_file(const std::string& commit, const std::string& name) const;

  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace nybble::hub
