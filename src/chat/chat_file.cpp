#include "chat/chat_file.h"

#include <chrono>
#include <fstream>
#include <random>
#include <string>
#include <system_error>
#include <utility>

#include "base/cancellable.h"
#include "base/error.h"
#include "base/paths.h"
#include "base/unaligned.h"
#include "media/digest.h"

namespace nybble {
namespace {

constexpr std::string_view kChatMagic = "NYBLCHAT";
constexpr std::uint64_t kChatVersion = 1;
constexpr std::uint64_t kEndOfPieces = UINT64_MAX;  // in the place of a size
constexpr std::string_view kDraftEnding = ".partial";

std::string draft_prefix(const std::filesystem::path& target) {
  return "." + target.filename().string() + ".";
}

// What a save that was killed left. One that is still being written is fresh.
void remove_stale_drafts(const std::filesystem::path& target) {
  namespace fs = std::filesystem;
  const auto stale = fs::file_time_type::clock::now() - std::chrono::minutes(10);
  std::error_code error;
  for (const fs::path& entry : entries_of(target.parent_path(), draft_prefix(target))) {
    if (entry.extension() == kDraftEnding && fs::last_write_time(entry, error) < stale) {
      fs::remove(entry, error);
    }
  }
}

// The file that a link names.
std::filesystem::path chat_target(const std::filesystem::path& given) {
  namespace fs = std::filesystem;
  if (given.empty()) fail(ErrorKind::invalid_argument, "the name of the chat's file is empty");
  std::error_code error;
  fs::path target = real_path(given, error);
  if (error) fail(ErrorKind::io, "cannot write {}: {}", given.string(), error.message());
  if (!target.has_filename()) fail(ErrorKind::invalid_argument, "{} is a folder", given.string());
  return target;
}

std::string_view digest_text(const media::Digest& digest) {
  return {reinterpret_cast<const char*>(digest.data()), digest.size()};
}

}  // namespace

bool is_saved_chat(const std::filesystem::path& file) {
  const std::filesystem::path target = chat_target(file);
  if (std::error_code error; !std::filesystem::exists(target, error)) return false;
  std::string start(kChatMagic.size(), '\0');
  if (const std::optional<std::uint64_t> size = size_on_disk(target)) {
    if (*size == 0) return false;
    std::ifstream(target, std::ios::binary).read(start.data(), std::ssize(start));
  }
  if (start != kChatMagic) {
    fail(ErrorKind::invalid_argument,
         "{} exists and is not a saved chat, so it is left alone; choose another name",
         file.string());
  }
  return true;
}

ChatFileWriter::ChatFileWriter(const std::filesystem::path& target)
    : target_(chat_target(target)),
      replaces_(is_saved_chat(target)),
      draft_(target_.parent_path() / fmt::format("{}{:08x}{}", draft_prefix(target_),
                                                 std::random_device()(), kDraftEnding)) {
  remove_stale_drafts(target_);
  if (std::error_code ignored; replaces_) {  // a chat that was made private stays so
    const auto permissions = std::filesystem::status(target_, ignored).permissions();
    std::filesystem::permissions(draft_.path(), permissions, ignored);
  }
}

ChatFileWriter::~ChatFileWriter() {
  if (std::error_code ignored; !committed_) std::filesystem::remove(draft_.path(), ignored);
}

void ChatFileWriter::write_size(std::uint64_t size) {
  if (!std::exchange(begun_, true)) {
    draft_.append(kChatMagic);
    write_size(kChatVersion);
  }
  draft_.append({reinterpret_cast<const char*>(&size), sizeof size});
}

void ChatFileWriter::add(std::string_view piece) {
  write_size(piece.size());
  draft_.append(piece);
  draft_.append(digest_text(media::digest_of(piece)));
}

void ChatFileWriter::commit() {
  write_size(kEndOfPieces);
  draft_.publish(target_);
  committed_ = true;
}

ChatFileReader::ChatFileReader(const std::filesystem::path& path) : file_(path) {
  std::string_view rest(reinterpret_cast<const char*>(file_.bytes().data()), file_.bytes().size());
  const auto take = [&](std::uint64_t size) {
    if (size > rest.size()) fail_damaged("it is cut short");
    const std::string_view taken = rest.substr(0, size);
    rest.remove_prefix(size);
    return taken;
  };
  const auto take_number = [&] { return load_unaligned<std::uint64_t>(take(8).data()); };

  if (!rest.starts_with(kChatMagic)) {
    fail(ErrorKind::bad_file, "{} is not a chat that Nybble saved", path.string());
  }
  take(kChatMagic.size());
  if (const std::uint64_t version = take_number(); version != kChatVersion) {
    fail(ErrorKind::unsupported,
         "{} is a saved chat of version {}, and this Nybble reads version {}; upgrade Nybble",
         path.string(), version, kChatVersion);
  }
  for (std::uint64_t size = take_number(); size != kEndOfPieces; size = take_number()) {
    pieces_.push_back(take(size));
    take(sizeof(media::Digest));
    file_.release(std::as_bytes(std::span(pieces_.back())));
  }
  if (!rest.empty()) fail_damaged("it goes on after its end");
}

void ChatFileReader::check_next() {
  const std::string_view piece = pieces_[checked_];
  const std::string_view stored(piece.data() + piece.size(), sizeof(media::Digest));
  if (stored != digest_text(media::digest_of(piece))) fail_damaged("a checksum does not hold");
  ++checked_;
}

void ChatFileReader::check_rest(const std::stop_token& stop) {
  while (checked_ < pieces_.size()) {
    end_if_stopped(stop);
    check_next();
    file_.release(std::as_bytes(std::span(pieces_[checked_ - 1])));
  }
}

std::string_view ChatFileReader::next() {
  if (read_ == pieces_.size()) fail_damaged("a part is missing");
  if (read_ > 0) file_.release(std::as_bytes(std::span(pieces_[read_ - 1])));
  if (read_ == checked_) check_next();
  return pieces_[read_++];
}

void ChatFileReader::fail_damaged(std::string_view fault) const {
  fail(ErrorKind::bad_file, "the saved chat {} is damaged: {}", file_.path().string(), fault);
}

}  // namespace nybble
