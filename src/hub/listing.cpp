#include "hub/listing.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "hub/names.h"

namespace nybble::hub {
namespace {

using nlohmann::json;

constexpr std::uint64_t kMaxFileBytes = std::uint64_t{1} << 50;

// Null if `object` is no object or lacks the key.
const json& member(const json& object, const char* key) {
  static const json absent;
  const auto found = object.find(key);
  return found == object.end() ? absent : *found;
}

std::string text_of(const json& value) { return value.is_string() ? value.get<std::string>() : ""; }

std::string hash_of(const json& value, std::size_t digits, std::string_view what) {
  std::string hash = text_of(value);
  if (hash.starts_with('*')) {  // how the hub lists a gated model to those without access
    fail(ErrorKind::not_found, "the hash of {} is hidden", printable(what));
  }
  if (!is_hex(hash, digits)) {
    fail(ErrorKind::bad_file, "the hash of {} is '{}', not {} hexadecimal digits", printable(what),
         printable(hash), digits);
  }
  return hash;
}

RemoteFile checked_file(const std::string& name, const json& size, const json& git_sha1,
                        const json& lfs_sha256, const json& xet_hash) {
  if (!size.is_number_unsigned() || size.get<std::uint64_t>() > kMaxFileBytes) {
    fail(ErrorKind::bad_file, "the size of {} is not a possible count of bytes", printable(name));
  }
  return {.size = size.get<std::uint64_t>(),
          .git_sha1 = hash_of(git_sha1, 40, name),
          .lfs_sha256 = lfs_sha256.is_null() ? "" : hash_of(lfs_sha256, 64, name),
          .xet_hash = is_hex(text_of(xet_hash), 64) ? text_of(xet_hash) : ""};
}

}  // namespace

std::string parse_commit(std::string_view model_info) {
  const json info = parse_json(model_info, "the model's description");
  return hash_of(member(info, "sha"), 40, "the commit");
}

void add_tree_page(Listing& listing, std::string_view page) {
  const json entries = parse_json(page, "the list of files");
  if (!entries.is_array()) fail(ErrorKind::bad_file, "the list of files is not a JSON array");
  for (const json& entry : entries) {
    if (text_of(member(entry, "type")) != "file") continue;
    const std::string name = text_of(member(entry, "path"));
    listing[name] = checked_file(name, member(entry, "size"), member(entry, "oid"),
                                 member(member(entry, "lfs"), "oid"), member(entry, "xetHash"));
  }
}

Listing parse_saved_listing(std::string_view text) {
  const json saved = parse_json(text, "the saved list of files");
  const json& files = member(saved, "files");
  if (member(saved, "format_version") != 1 || !files.is_object()) {
    fail(ErrorKind::unsupported, "the saved list of files has an unknown format");
  }
  Listing listing;
  for (const auto& [name, file] : files.items()) {
    listing[name] = checked_file(name, member(file, "size"), member(file, "blob_id"),
                                 member(file, "lfs_sha256"), member(file, "xet_hash"));
  }
  return listing;
}

std::string format_saved_listing(const Listing& listing) {
  json saved;
  saved["format_version"] = 1;
  json& files = saved["files"] = json::object();
  for (const auto& [name, file] : listing) {
    json& entry = files[name];
    entry["size"] = file.size;
    entry["blob_id"] = file.git_sha1;
    if (!file.lfs_sha256.empty()) {
      entry["lfs_sha256"] = file.lfs_sha256;
      entry["lfs_size"] = file.size;
    }
    if (!file.xet_hash.empty()) entry["xet_hash"] = file.xet_hash;
  }
  return saved.dump(1);
}

}  // namespace nybble::hub
