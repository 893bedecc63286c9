#include "checkpoint/torch/zip.h"

#include <algorithm>
#include <cstdint>

#include "base/error.h"
#include "checkpoint/cursor.h"

// The records and their fields are those of PKWARE's APPNOTE.TXT, section 4.3.
namespace nybble::torch {
namespace {

constexpr std::string_view kDirectoryEntry = "PK\x01\x02";
constexpr std::string_view kEnd = "PK\x05\x06";
constexpr std::string_view kEnd64 = "PK\x06\x06";
constexpr std::string_view kEnd64Locator = "PK\x06\x07";
constexpr std::size_t kEndBytes = 22;
constexpr std::size_t kLocatorBytes = 20;
constexpr std::size_t kLongestComment = 0xFFFF;
constexpr std::uint32_t kInExtraField = 0xFFFFFFFF;
constexpr std::uint16_t kZip64Field = 1;

struct Directory {
  std::uint64_t entries = 0;
  std::uint64_t offset = 0;
};

struct Entry {
  std::string_view name;
  bool plain = true;  // neither compressed nor encrypted
  std::uint64_t size = 0;
  std::uint64_t header_offset = 0;
};

void expect(Cursor& cursor, std::string_view signature) {
  if (cursor.text(signature.size()) != signature) {
    fail_as_damaged(cursor.file(), "its zip directory points to something else than a record");
  }
}

// The end record is the one whose comment reaches the end of the file.
std::size_t find_end(std::span<const std::byte> bytes, std::string_view file) {
  for (std::size_t comment = 0; comment <= kLongestComment && comment + kEndBytes <= bytes.size();
       ++comment) {
    const std::size_t position = bytes.size() - kEndBytes - comment;
    Cursor cursor(bytes, file, position);
    if (cursor.text(kEnd.size()) != kEnd) continue;
    cursor.take(16);
    if (cursor.number<std::uint16_t>() <= comment) return position;
  }
  fail(ErrorKind::bad_file,
       "{} is cut short: the directory at the end of its archive is missing; download or copy it "
       "again",
       file);
}

Directory find_directory(std::span<const std::byte> bytes, std::string_view file) {
  const std::size_t end = find_end(bytes, file);
  Directory directory;
  if (Cursor locator(bytes, file, end - std::min(end, kLocatorBytes));
      locator.text(kEnd64Locator.size()) == kEnd64Locator) {
    locator.take(4);  // a disk
    Cursor record(bytes, file, locator.number<std::uint64_t>());
    expect(record, kEnd64);
    record.take(28);  // its size, versions, disks, and the entries on this disk
    directory.entries = record.number<std::uint64_t>();
    record.take(8);  // the directory's size
    directory.offset = record.number<std::uint64_t>();
    return directory;
  }
  Cursor record(bytes, file, end + 10);
  directory.entries = record.number<std::uint16_t>();
  record.take(4);  // the directory's size
  directory.offset = record.number<std::uint32_t>();
  return directory;
}

Entry read_entry(Cursor& cursor) {
  expect(cursor, kDirectoryEntry);
  cursor.take(4);  // versions
  const bool encrypted = (cursor.number<std::uint16_t>() & 1) != 0;
  const bool compressed = cursor.number<std::uint16_t>() != 0;
  cursor.take(8);  // the time and the checksum
  Entry entry{.plain = !encrypted && !compressed, .size = cursor.number<std::uint32_t>()};
  std::uint64_t unpacked_size = cursor.number<std::uint32_t>();
  const auto name_bytes = cursor.number<std::uint16_t>();
  const auto extra_bytes = cursor.number<std::uint16_t>();
  const auto comment_bytes = cursor.number<std::uint16_t>();
  cursor.take(8);  // a disk and attributes
  entry.header_offset = cursor.number<std::uint32_t>();
  entry.name = cursor.text(name_bytes);

  Cursor extra(cursor.take(extra_bytes), cursor.file());
  while (extra.rest().size() >= 4) {
    const auto kind = extra.number<std::uint16_t>();
    Cursor field(extra.take(extra.number<std::uint16_t>()), cursor.file());
    if (kind != kZip64Field) continue;
    for (std::uint64_t* value : {&unpacked_size, &entry.size, &entry.header_offset}) {
      if (*value == kInExtraField) *value = field.number<std::uint64_t>();
    }
  }
  cursor.take(comment_bytes);
  return entry;
}

// The local header has its own extra field, which PyTorch pads to align the data.
std::span<const std::byte> member(std::span<const std::byte> bytes, std::string_view file,
                                  const Entry& entry) {
  Cursor cursor(bytes, file, entry.header_offset);
  expect(cursor, kZipMagic);
  cursor.take(22);
  const std::size_t name_bytes = cursor.number<std::uint16_t>();
  cursor.take(name_bytes + cursor.number<std::uint16_t>());
  return cursor.take(entry.size);
}

}  // namespace

std::map<std::string_view, std::span<const std::byte>> read_zip(std::span<const std::byte> bytes,
                                                                std::string_view file) {
  const Directory directory = find_directory(bytes, file);
  Cursor cursor(bytes, file, directory.offset);
  std::map<std::string_view, std::span<const std::byte>> members;
  for (std::uint64_t index = 0; index < directory.entries; ++index) {
    const Entry entry = read_entry(cursor);
    // TorchScript compresses its code, and is refused for what it is by the pickle's reader.
    if (entry.name.find("/code/") != std::string_view::npos && !entry.plain) continue;
    if (!entry.plain) {
      fail(ErrorKind::unsupported,
           "{} is a compressed or encrypted archive, which torch.save() does not write; use the "
           "original file, or load it in PyTorch and save it again",
           file);
    }
    members[entry.name] = member(bytes, file, entry);
  }
  return members;
}

}  // namespace nybble::torch
