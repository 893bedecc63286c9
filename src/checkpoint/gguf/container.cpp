#include "checkpoint/gguf/container.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/checked.h"
#include "base/unaligned.h"
#include "base/unicode.h"
#include "checkpoint/cursor.h"
#include "checkpoint/file_errors.h"
#include "checkpoint/tensor.h"

namespace nybble::gguf {
namespace {

using nlohmann::json;

constexpr std::size_t kUsualAlignment = 32;

constexpr auto kTensorTypes = std::to_array<TensorType>({
    {0, "F32", 1, 4},         {1, "F16", 1, 2},         {2, "Q4_0", 32, 18},
    {3, "Q4_1", 32, 20},      {6, "Q5_0", 32, 22},      {7, "Q5_1", 32, 24},
    {8, "Q8_0", 32, 34},      {9, "Q8_1", 32, 36},      {10, "Q2_K", 256, 84},
    {11, "Q3_K", 256, 110},   {12, "Q4_K", 256, 144},   {13, "Q5_K", 256, 176},
    {14, "Q6_K", 256, 210},   {15, "Q8_K", 256, 292},   {16, "IQ2_XXS", 256, 66},
    {17, "IQ2_XS", 256, 74},  {18, "IQ3_XXS", 256, 98}, {19, "IQ1_S", 256, 50},
    {20, "IQ4_NL", 32, 18},   {21, "IQ3_S", 256, 110},  {22, "IQ2_S", 256, 82},
    {23, "IQ4_XS", 256, 136}, {24, "I8", 1, 1},         {25, "I16", 1, 2},
    {26, "I32", 1, 4},        {27, "I64", 1, 8},        {28, "F64", 1, 8},
    {29, "IQ1_M", 256, 56},   {30, "BF16", 1, 2},       {31, "Q4_0_4_4", 32, 18},
    {32, "Q4_0_4_8", 32, 18}, {33, "Q4_0_8_8", 32, 18}, {34, "TQ1_0", 256, 54},
    {35, "TQ2_0", 256, 66},   {39, "MXFP4", 32, 17},    {40, "NVFP4", 64, 36},
    {41, "Q1_0", 128, 18},    {42, "Q2_0", 64, 18},     {43, "F8_E4M3", 1, 1},
});

// NOLINTNEXTLINE(performance-enum-size): it holds whatever 32 bits the file has
enum class ValueType : std::uint32_t {
  u8,
  i8,
  u16,
  i16,
  u32,
  i32,
  f32,
  flag,
  string,
  list,
  u64,
  i64,
  f64
};

class HeaderReader : public Cursor {
 public:
  using Cursor::Cursor;

  [[noreturn]] void fail_as_damaged(std::string_view cause) const {
    nybble::fail_as_damaged(file(), cause);
  }

  // Reads a count of things that each take at least a byte.
  std::size_t count(std::string_view things, std::size_t limit) {
    const auto claimed = number<std::uint64_t>();
    if (claimed > limit) {
      fail_as_damaged(fmt::format("it claims {} {}, and the limit is {}", claimed, things, limit));
    }
    extent(position(), claimed);
    return claimed;
  }

  std::string_view string() { return text(number<std::uint64_t>()); }

  std::string name() {
    const std::size_t start = position();
    const std::string_view word = string();
    if (word.empty() || word.size() > kMaxNameBytes || find_invalid_utf8(word) != word.npos) {
      fail_as_damaged(
          fmt::format("there is no valid name of 1 to {} bytes at byte {}", kMaxNameBytes, start));
    }
    return std::string(word);
  }
};

void check_magic(std::span<const std::byte> bytes, const std::string& source) {
  const std::string_view text = as_text(bytes);
  if (text.starts_with("GGUF")) return;
  if (text.starts_with("lmgg") || text.starts_with("fmgg") || text.starts_with("tjgg")) {
    fail(ErrorKind::unsupported,
         "{} is in the GGML format, which came before GGUF; get a GGUF file of the model", source);
  }
  fail_as_foreign(source, bytes, "GGUF");
}

void check_version(std::uint32_t version, const std::string& source) {
  if (version == 2 || version == 3) return;
  if (version != 0 && version % (1U << 24) == 0) {
    fail(ErrorKind::unsupported,
         "{} is a big-endian GGUF file, which Nybble does not read; get the little-endian one",
         source);
  }
  fail(ErrorKind::unsupported,
       "{} is in version {} of GGUF, but Nybble reads versions 2 and 3; get another file of the "
       "model",
       source, version);
}

// JSON has finite numbers only. As a string, a NaN is refused by name where a number is wanted.
json finite(double value) {
  if (std::isnan(value)) return "NaN";
  constexpr double kLargest = std::numeric_limits<float>::max();
  return std::clamp(value, -kLargest, kLargest);
}

json read_scalar(HeaderReader& reader, ValueType type, const std::string& key) {
  switch (type) {
    case ValueType::u8:
      return reader.number<std::uint8_t>();
    case ValueType::i8:
      return reader.number<std::int8_t>();
    case ValueType::u16:
      return reader.number<std::uint16_t>();
    case ValueType::i16:
      return reader.number<std::int16_t>();
    case ValueType::u32:
      return reader.number<std::uint32_t>();
    case ValueType::i32:
      return reader.number<std::int32_t>();
    case ValueType::u64:
      return reader.number<std::uint64_t>();
    case ValueType::i64:
      return reader.number<std::int64_t>();
    case ValueType::f32:
      return finite(reader.number<float>());
    case ValueType::f64:
      return finite(reader.number<double>());
    case ValueType::flag:
      return reader.number<std::uint8_t>() != 0 ? 1 : 0;  // Config reads it as both
    case ValueType::string:
      return std::string(reader.string());
    case ValueType::list:
      reader.fail_as_damaged(fmt::format("{} is a list of lists", key));
  }
  reader.fail_as_damaged(
      fmt::format("{} has the unknown value type {}", key, static_cast<std::uint32_t>(type)));
}

File read_metadata(HeaderReader& reader, std::size_t keys, const std::string& source) {
  json values = json::object();
  decltype(File::string_lists) string_lists;
  std::size_t items_left = kMaxListItems;
  for (std::size_t index = 0; index < keys; ++index) {
    const std::string key = reader.name();
    if (values.contains(key) || string_lists.contains(key)) {
      reader.fail_as_damaged(fmt::format("it sets {} twice", key));
    }
    if (const auto type = reader.number<ValueType>(); type != ValueType::list) {
      values[key] = read_scalar(reader, type, key);
      continue;
    }
    const auto type = reader.number<ValueType>();
    const std::size_t items = reader.count("items in " + key, items_left);
    items_left -= items;
    if (type == ValueType::string) {
      std::vector<std::string_view>& list = string_lists[key];
      list.resize(items);
      for (std::string_view& item : list) item = reader.string();
    } else {
      json::array_t list(items);
      for (json& item : list) item = read_scalar(reader, type, key);
      values[key] = std::move(list);
    }
  }
  return {.metadata = Config::of(std::move(values), source),
          .string_lists = std::move(string_lists)};
}

// Where a tensor lies, counted from the start of the data.
struct Extent {
  std::size_t offset = 0;
  std::size_t size = 0;
  std::pair<const std::string, StoredTensor>* tensor = nullptr;
};

Extent read_tensor(HeaderReader& reader, File& file) {
  const auto [entry, fresh] = file.tensors.try_emplace(reader.name());
  auto& [name, tensor] = *entry;
  if (!fresh) reader.fail_as_damaged(fmt::format("it holds tensor {} twice", name));
  const auto dimensions = reader.number<std::uint32_t>();
  if (dimensions > kMaxDimensions) {
    reader.fail_as_damaged(fmt::format("tensor {} claims {} dimensions, and the limit is {}", name,
                                       dimensions, kMaxDimensions));
  }
  const std::string what = fmt::format("{}: tensor {}", file.metadata.source(), name);
  for (std::uint32_t index = 0; index < dimensions; ++index) {
    tensor.shape.insert(tensor.shape.begin(), reader.number<std::uint64_t>());
  }
  const std::size_t elements = element_count(tensor.shape, what);
  const auto id = reader.number<std::uint32_t>();
  const auto type = std::ranges::find(kTensorTypes, id, &TensorType::id);
  if (type == kTensorTypes.end()) {
    fail(ErrorKind::unsupported,
         "{} has type number {}, which Nybble does not know; get a file of a common type, such as "
         "Q4_K_M",
         what, id);
  }
  tensor.type = *type;
  const std::size_t columns = tensor.shape.empty() ? 1 : tensor.shape.back();
  if (columns % type->block_weights != 0) {
    reader.fail_as_damaged(fmt::format("tensor {} has rows of {}, but {} has blocks of {}", name,
                                       columns, type->name, type->block_weights));
  }
  return {.offset = reader.number<std::uint64_t>(),
          .size = checked_multiply(elements / type->block_weights, type->block_bytes, what),
          .tensor = &*entry};
}

// After the magic has passed.
File read_header(HeaderReader& reader, const std::string& source, std::vector<Extent>& extents) {
  reader.take(sizeof(std::uint32_t));
  check_version(reader.number<std::uint32_t>(), source);
  extents.resize(reader.count("tensors", kMaxTensors));
  File file = read_metadata(reader, reader.count("metadata keys", kMaxKeys), source);
  file.header = reader.extent(0, reader.position());
  for (Extent& extent : extents) extent = read_tensor(reader, file);
  return file;
}

std::size_t read_alignment(const Config& metadata) {
  constexpr std::string_view kKey = "general.alignment";
  const auto alignment =
      static_cast<std::size_t>(metadata.integer(kKey, {.low = 1}).value_or(kUsualAlignment));
  if (!std::has_single_bit(alignment)) metadata.reject(kKey, "is not a power of two");
  return alignment;
}

}  // namespace

std::span<const std::string_view> File::strings(std::string_view key) const {
  const auto found = string_lists.find(key);
  if (found != string_lists.end()) return found->second;
  if (metadata.has(key)) metadata.reject(key, "is not a list of strings");
  return {};
}

File parse(std::span<const std::byte> bytes, const std::string& source,
           const Weight::Backing& backing) {
  check_magic(bytes, source);
  HeaderReader reader(bytes, source);
  std::vector<Extent> extents;
  File file = read_header(reader, source, extents);
  file.backing = backing;

  const std::size_t alignment = read_alignment(file.metadata);
  const std::size_t start = round_up(reader.position(), alignment);
  std::ranges::sort(extents, {}, [](const Extent& e) { return std::pair(e.offset, e.size); });
  std::size_t covered = 0;
  for (const Extent& extent : extents) {
    if (extent.offset < covered || extent.offset % alignment != 0) {
      reader.fail_as_damaged(
          fmt::format("tensor {} starts at offset {}, which is misaligned or inside another",
                      extent.tensor->first, extent.offset));
    }
    covered = checked_add(extent.offset, extent.size, source);
  }
  if (extents.empty()) return file;  // a vocabulary alone, which need not be padded
  const auto data = reader.extent(start, covered);
  for (const Extent& extent : extents) {
    extent.tensor->second.bytes = data.subspan(extent.offset, extent.size);
    extent.tensor->second.backing = backing;
  }
  return file;
}

std::optional<File> parse_header(std::span<const std::byte> start, const std::string& source) {
  HeaderReader reader(start, source);
  try {
    reader.extent(0, sizeof(std::uint32_t));
    check_magic(start, source);
    std::vector<Extent> extents;
    return read_header(reader, source, extents);
  } catch (const CutShort&) {
    return std::nullopt;
  }
}

std::string without_tensors(const File& file) {
  std::string bytes(as_text(file.header));
  store_unaligned<std::uint64_t>(bytes.data() + 8, 0);  // the count follows the magic and version
  bytes.resize(round_up(bytes.size(), kUsualAlignment));
  return bytes;
}

}  // namespace nybble::gguf
