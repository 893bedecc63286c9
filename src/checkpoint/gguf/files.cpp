#include "checkpoint/gguf/files.h"

#include <array>
#include <fstream>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "base/error.h"
#include "base/gguf_names.h"
#include "base/mapped_file.h"

namespace nybble::gguf {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPartCount = "split.count";
constexpr std::string_view kPartIndex = "split.no";
constexpr std::string_view kTensorCount = "split.tensors.count";

File open_part(const fs::path& path) {
  const auto mapped = std::make_shared<const MappedFile>(path);
  return parse(mapped->bytes(), path.string(), {.owner = mapped, .file = mapped.get()});
}

File open_numbered_part(const fs::path& path, int index, int count) {
  if (std::error_code error; !fs::exists(path, error) && !error) {
    fail(ErrorKind::not_found, "{} is missing: it is part {} of {}; download or copy it too",
         path.string(), index + 1, count);
  }
  File part = open_part(path);
  if (part.metadata.integer(kPartIndex) != index || part.metadata.integer(kPartCount) != count) {
    fail(ErrorKind::bad_file,
         "{} is not part {} of {}, as its name says; download or copy it again", path.string(),
         index + 1, count);
  }
  return part;
}

}  // namespace

bool is_gguf(const fs::path& path) {
  std::error_code error;
  if (has_gguf_extension(path.string())) return !fs::is_directory(path, error);
  if (!fs::is_regular_file(path, error)) return false;
  std::array<char, 4> magic{};
  std::ifstream(path, std::ios::binary).read(magic.data(), magic.size());
  return std::string_view(magic.data(), magic.size()) == "GGUF";
}

File open(const fs::path& path) {
  File file = open_part(path);
  // Merging leaves a count of 0.
  const int count = file.metadata.integer(kPartCount, {.low = 0}).value_or(1);
  if (count <= 1) return file;

  const std::vector<std::string> parts = part_names(path.string());
  if (parts.size() != static_cast<std::size_t>(count)) {
    fail(ErrorKind::bad_file,
         "{} is one of {} parts, so the others can be found only if it is named like "
         "model-00001-of-{:05}.gguf; give the parts their names back",
         path.string(), count, count);
  }
  file = open_numbered_part(parts.front(), 0, count);
  for (int index = 1; index < count; ++index) {
    File part = open_numbered_part(parts[index], index, count);
    file.tensors.merge(part.tensors);
    if (!part.tensors.empty()) {
      fail(ErrorKind::bad_file, "{} holds tensor {}, as an earlier part does; download all again",
           parts[index], part.tensors.begin()->first);
    }
  }
  const auto found = static_cast<int>(file.tensors.size());
  if (const int expected = file.metadata.integer(kTensorCount).value_or(found); expected != found) {
    file.metadata.reject(kTensorCount, fmt::format("is {}, but the parts hold {}; check that they "
                                                   "belong together",
                                                   expected, found));
  }
  return file;
}

}  // namespace nybble::gguf
