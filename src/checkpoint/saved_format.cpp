#include "checkpoint/saved_format.h"

#include <array>
#include <charconv>
#include <cstring>
#include <set>
#include <utility>

#include "base/checked.h"
#include "checkpoint/config.h"
#include "quant/input_transform.h"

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

// The values of the tensor that `key` names in a transform's settings. Empty if it names none.
template <typename T>
std::vector<T> transform_values(Tensors& tensors, const Config& settings, std::string_view key,
                                std::string_view type) {
  const std::optional<std::string> name = settings.text(key);
  if (!name) return {};
  const auto found = tensors.find(*name);
  if (found == tensors.end() || found->second.type != type || found->second.bytes.empty()) {
    settings.reject(key, fmt::format("names {}, which is no {} tensor of the file", *name, type));
  }
  Tensor& tensor = found->second;
  tensor.optional = true;  // no family asks for it
  std::vector<T> values(tensor.bytes.size() / sizeof(T));
  std::memcpy(values.data(), tensor.bytes.data(), values.size() * sizeof(T));
  return values;
}

// By their settings and width, so that matrices that shared a transform share it again.
using KnownTransforms = std::map<std::string, SharedTransform>;

// From a matrix's entry in the table; null if it has none.
SharedTransform read_transform(Tensors& tensors, const Config& entry, Encoding encoding,
                               int columns, KnownTransforms& transforms) {
  if (!entry.has("transform")) return nullptr;
  if (!is_integer(encoding)) entry.reject("transform", "is only for integer encodings");
  const Config settings = entry.section("transform");
  SharedTransform& known = transforms[fmt::format("{} {}", columns, settings.json_text())];
  if (known) return known;
  for (const std::string& key : settings.keys()) {
    if (key == "order" || key == "scales" || key == "hadamard") continue;
    settings.reject(key, "is a step that this Nybble lacks; update Nybble", ErrorKind::unsupported);
  }
  InputTransform transform{.order = transform_values<int>(tensors, settings, "order", "I32"),
                           .scales = transform_values<float>(tensors, settings, "scales", "F32"),
                           .hadamard = settings.flag("hadamard").value_or(false)};
  if (!transform.fits(columns)) {
    entry.reject("transform",
                 fmt::format("needs an order of {} columns and a positive scale for each; convert "
                             "the original model again",
                             columns));
  }
  return known = std::make_shared<InputTransform>(std::move(transform));
}

void mark_packed(Tensors& tensors, const std::string& name, const Config& entry,
                 KnownTransforms& transforms) {
  Tensor& tensor = tensors.at(name);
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
  tensor.source =
      rows_of(PackedMatrix{*encoding, rows, columns, tensor.bytes.data(),
                           read_transform(tensors, entry, *encoding, columns, transforms)},
              tensor.backing);
  tensor.shape = {static_cast<std::size_t>(rows), static_cast<std::size_t>(columns)};
}

struct Outline {
  std::string header;
  std::size_t data_bytes = 0;
};

// The file has the matrices, then the vectors, then the tensors of the matrices' transforms.
Outline outline(const SavedWeights& weights) {
  std::vector<HeaderEntry> entries;
  std::vector<HeaderEntry> transform_entries;
  std::map<SharedTransform, std::string> known;  // each one's field in the table
  const auto describe_transform = [&](const Weight& matrix) -> std::string {
    const SharedTransform transform = matrix.transform();
    if (!transform) return "";
    if (known.contains(transform)) return known.at(transform);
    // Its tensors are named after the first matrix that has it.
    std::string steps;
    const auto add = [&](const char* step, const char* type, std::size_t count) {
      if (count == 0) return;
      const std::string name = fmt::format("{}.input_{}", matrix.name(), step);
      transform_entries.push_back(
          {.name = name, .type = type, .shape = {count}, .bytes = 4 * count});
      steps += fmt::format(R"("{}":"{}",)", step, name);
    };
    add("order", "I32", transform->order.size());
    add("scales", "F32", transform->scales.size());
    return known[transform] =
               fmt::format(R"(,"transform":{{{}"hadamard":{}}})", steps, transform->hadamard);
  };

  std::string table;
  for (const Weight& matrix : weights.matrices) {
    const std::size_t bytes = padded_bytes(matrix.encoding(), matrix.rows(), matrix.columns());
    entries.push_back({.name = matrix.name(), .type = "U8", .shape = {bytes}, .bytes = bytes});
    // The names are the families' own, and need no escaping.
    table += fmt::format(R"({}"{}":{{"encoding":"{}","rows":{},"columns":{}{}}})",
                         table.empty() ? "" : ",", matrix.name(), encoding_name(matrix.encoding()),
                         matrix.rows(), matrix.columns(), describe_transform(matrix));
  }
  for (const auto& [name, values] : weights.vectors) {
    entries.push_back({.name = name,
                       .type = "F32",
                       .shape = {values.size()},
                       .bytes = values.size() * sizeof(float)});
  }
  entries.insert(entries.end(), transform_entries.begin(), transform_entries.end());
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
  KnownTransforms transforms;
  for (const std::string& name : table.keys()) {
    if (!file.tensors.contains(name)) table.reject(name, "is not among the file's tensors");
    mark_packed(file.tensors, name, table.section(name), transforms);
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
  // A transform's values are final only once its matrices have been packed.
  std::set<SharedTransform> written;
  for (const Weight& matrix : matrices) {
    const SharedTransform transform = matrix.transform();
    if (!transform || !written.insert(transform).second) continue;
    sink(std::as_bytes(std::span(transform->order)));
    sink(std::as_bytes(std::span(transform->scales)));
  }
}

}  // namespace nybble
