#include "checkpoint/saved_format.h"

#include <array>
#include <charconv>
#include <utility>

#include "base/checked.h"
#include "checkpoint/config.h"
#include "checkpoint/saved_transforms.h"

namespace nybble {
namespace {

constexpr std::size_t kAlignment = 64;
constexpr Range<int> kMatrixSide{1, 1 << 24};

// Safetensors allows no gaps, so a matrix carries the padding that aligns the next.
std::size_t padded_bytes(Encoding encoding, int rows, int columns) {
  return round_up(packed_bytes(encoding, rows, columns), kAlignment);
}

void check_version(std::string_view text, const std::string& file) {
  int version = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), version);
  if (error != std::errc{} || end != text.data() + text.size() || version < 1) {
    fail(ErrorKind::bad_file, "{} has no valid format_version; convert the original model again",
         file);
  }
  if (version > kSavedFormatVersion) {
    fail(ErrorKind::unsupported,
         "{} is in format version {}, but this Nybble reads up to version {}; update Nybble, or "
         "convert the original model again",
         file, version, kSavedFormatVersion);
  }
}

void mark_packed(Tensor& tensor, const std::string& name, const Config& entry,
                 TransformReader& transforms) {
  const std::string type = entry.required("encoding", entry.text("encoding"));
  const std::optional<Encoding> encoding = find_encoding(type);
  if (!encoding) {
    entry.reject("encoding", fmt::format("is {}, which this Nybble lacks; update Nybble", type),
                 ErrorKind::unsupported);
  }
  const int rows = entry.required("rows", entry.integer("rows", kMatrixSide));
  const int columns = entry.required("columns", entry.integer("columns", kMatrixSide));
  const std::size_t bytes = padded_bytes(*encoding, rows, columns);
  if (tensor.type != "U8" || tensor.bytes.size() != bytes) {
    fail(ErrorKind::bad_file,
         "{} calls for {} bytes of U8 in {}, which has {} of {}; convert the original model again",
         entry.source(), bytes, name, tensor.bytes.size(), tensor.type);
  }
  tensor.packed = encoding;
  tensor.source = rows_of(PackedMatrix{*encoding, rows, columns, tensor.bytes.data(),
                                       transforms.read(entry, *encoding, columns)},
                          tensor.backing);
  tensor.shape = {static_cast<std::size_t>(rows), static_cast<std::size_t>(columns)};
}

struct Outline {
  std::string header;
  std::size_t data_bytes = 0;
};

Outline outline(const SavedWeights& weights) {
  std::vector<HeaderEntry> entries;
  std::string table;
  const TransformWriter transforms(weights.matrices);
  for (const Weight& matrix : weights.matrices) {
    const std::size_t bytes = padded_bytes(matrix.encoding(), matrix.rows(), matrix.columns());
    entries.push_back({.name = matrix.name(), .type = "U8", .shape = {bytes}, .bytes = bytes});
    // The names are the families' own, and need no escaping.
    table += fmt::format(R"({}"{}":{{"encoding":"{}","rows":{},"columns":{}{}}})",
                         table.empty() ? "" : ",", matrix.name(), encoding_name(matrix.encoding()),
                         matrix.rows(), matrix.columns(), transforms.fields(matrix));
  }
  for (const auto& [name, values] : weights.vectors) {
    entries.push_back({.name = name,
                       .type = "F32",
                       .shape = {values.size()},
                       .bytes = values.size() * sizeof(float)});
  }
  for (HeaderEntry& entry : transforms.entries()) entries.push_back(std::move(entry));
  const Metadata metadata = {{"format", "nybble"},
                             {"format_version", std::to_string(kSavedFormatVersion)},
                             {"matrices", "{" + table + "}"}};
  Outline result{.header = safetensors_header(entries, metadata, kAlignment)};
  for (const HeaderEntry& entry : entries) result.data_bytes += entry.bytes;
  return result;
}

}  // namespace

bool is_saved_format(const Safetensors& file) {
  const auto format = file.metadata.find("format");
  return format != file.metadata.end() && format->second == "nybble";
}

Tensors saved_tensors(Safetensors file, const std::filesystem::path& path) {
  check_version(file.metadata["format_version"], path.string());
  const Config table =
      Config::parse(file.metadata["matrices"], "the table of matrices in " + path.string());
  TransformReader transforms(file.tensors);
  for (const std::string& name : table.keys()) {
    const auto tensor = file.tensors.find(name);
    if (tensor == file.tensors.end()) table.reject(name, "is not among the file's tensors");
    mark_packed(tensor->second, name, table.section(name), transforms);
  }
  return std::move(file.tensors);
}

std::size_t SavedWeights::file_bytes() const {
  const Outline file = outline(*this);
  return file.header.size() + file.data_bytes;
}

void SavedWeights::write(ThreadPool& pool,
                         const std::function<void(std::span<const std::byte>)>& sink) const {
  const std::string header = outline(*this).header;
  sink(std::as_bytes(std::span(header)));
  for (const Weight& listed : matrices) {
    const Weight matrix = listed.on_disk() ? Weight(listed.name(), listed.source()) : listed;
    constexpr std::array<std::byte, kAlignment> kZeros{};
    const PackedMatrix packed = matrix.pack(pool);
    const std::size_t bytes = packed_bytes(packed.encoding, packed.rows, packed.columns);
    sink({packed.data, bytes});
    sink(std::span(kZeros).first(round_up(bytes, kAlignment) - bytes));
    if (!in_use) matrix.unpack();
  }
  for (const auto& [name, values] : vectors) sink(std::as_bytes(std::span(values)));
  TransformWriter(matrices).write(sink);
}

}  // namespace nybble
