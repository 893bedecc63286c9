#include "checkpoint/safetensors.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/checked.h"
#include "base/json.h"
#include "checkpoint/cursor.h"
#include "checkpoint/file_errors.h"

namespace nybble {
namespace {

using nlohmann::json;

static_assert(std::endian::native == std::endian::little, "tensors are used as they are stored");

constexpr std::size_t kLengthBytes = sizeof(std::uint64_t);
constexpr std::size_t kMaxHeaderBytes = 100'000'000;  // the format's own limit
constexpr std::string_view kMetadataKey = "__metadata__";

struct Extent {
  std::size_t begin = 0;
  std::size_t end = 0;
  Tensors::value_type* tensor = nullptr;
};

std::string_view header_text(std::span<const std::byte> bytes, const std::string& file) {
  if (bytes.size() <= kLengthBytes) fail_as_short(file, bytes.size(), kLengthBytes + 2);
  Cursor cursor(bytes, file);
  const auto length = cursor.number<std::uint64_t>();
  if (length == 0 || length > kMaxHeaderBytes) fail_as_foreign(file, bytes, "safetensors");
  return cursor.text(length);
}

std::optional<std::vector<std::size_t>> counts(const json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) return std::nullopt;
  std::vector<std::size_t> values;
  for (const json& value : *list) {
    if (!value.is_number_unsigned()) return std::nullopt;
    values.push_back(value.get<std::size_t>());
  }
  return values;
}

// Fills in the tensor's type and shape.
Extent read_entry(const json& entry, Tensors::value_type& named, const std::string& file) {
  auto& [name, tensor] = named;
  const auto type = entry.find("dtype");
  const auto shape = counts(entry, "shape");
  const auto offsets = counts(entry, "data_offsets");
  if (type == entry.end() || !type->is_string() || !shape || !offsets || offsets->size() != 2 ||
      offsets->front() > offsets->back()) {
    fail_as_damaged(file, fmt::format("{} lacks a valid dtype, shape or data_offsets", name));
  }
  tensor.type = type->get<std::string>();
  tensor.shape = *shape;
  if (std::size_t bytes = element_bytes(tensor.type); bytes != 0) {
    const std::string what = fmt::format("{}: {}", file, name);
    bytes = checked_multiply(bytes, element_count(tensor.shape, what), what);
    if (const std::size_t stored = offsets->back() - offsets->front(); stored != bytes) {
      fail_as_damaged(file,
                      fmt::format("{} has {} bytes, not its shape's {}", name, stored, bytes));
    }
  }
  return {.begin = offsets->front(), .end = offsets->back(), .tensor = &named};
}

// Sorts the extents, and gives the number of bytes that they cover.
std::size_t check_end_to_end(std::vector<Extent>& extents, const std::string& file) {
  std::ranges::sort(extents, {}, [](const Extent& e) { return std::pair(e.begin, e.end); });
  std::size_t covered = 0;
  for (const Extent& extent : extents) {
    if (extent.begin != covered) {
      fail_as_damaged(file, fmt::format("{} starts at offset {}, where {} was expected",
                                        extent.tensor->first, extent.begin, covered));
    }
    covered = extent.end;
  }
  return covered;
}

}  // namespace

Safetensors read_safetensors(const std::filesystem::path& path) {
  const std::string file = path.string();
  const auto mapped = std::make_shared<const MappedFile>(path);
  const std::span<const std::byte> bytes = mapped->bytes();
  const std::string_view text = header_text(bytes, file);
  const json header = parse_json(text, "the header of " + file);
  if (!header.is_object()) fail_as_damaged(file, "its header is not a JSON object");

  Safetensors result;
  std::vector<Extent> extents;
  for (const auto& [name, entry] : header.items()) {
    if (name != kMetadataKey) {
      extents.push_back(read_entry(entry, *result.tensors.try_emplace(name).first, file));
      continue;
    }
    for (const auto& [key, value] : entry.items()) {
      if (value.is_string()) result.metadata[key] = value.get<std::string>();
    }
  }

  const std::size_t start = kLengthBytes + text.size();
  const std::size_t size = checked_add(start, check_end_to_end(extents, file), file);
  if (bytes.size() < size) fail_as_short(file, bytes.size(), size);
  if (bytes.size() > size) {
    fail_as_damaged(file, fmt::format("it has {} bytes, not its header's {}", bytes.size(), size));
  }
  for (const Extent& extent : extents) {
    Tensor& tensor = extent.tensor->second;
    tensor.bytes = bytes.subspan(start + extent.begin, extent.end - extent.begin);
    tensor.backing = {.owner = mapped, .file = mapped.get()};
  }
  return result;
}

std::string safetensors_header(std::span<const HeaderEntry> entries, const Metadata& metadata,
                               std::size_t alignment) {
  json header = json::object();
  header[std::string(kMetadataKey)] = metadata;
  std::size_t offset = 0;
  for (const HeaderEntry& entry : entries) {
    json& fields = header[entry.name];
    fields["dtype"] = entry.type;
    fields["shape"] = entry.shape;
    fields["data_offsets"] = std::vector{offset, offset + entry.bytes};
    offset += entry.bytes;
  }
  std::string bytes = std::string(kLengthBytes, '\0') + header.dump();
  bytes.resize(round_up(bytes.size(), alignment), ' ');
  store_unaligned<std::uint64_t>(bytes.data(), bytes.size() - kLengthBytes);
  return bytes;
}

}  // namespace nybble
