#include "checkpoint/gguf/files.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/mapped_file.h"
#include "base/paths.h"
#include "model_files/gguf_names.h"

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

// Merging leaves a count of 0.
int part_count(const File& part) {
  return std::max(part.metadata.integer(kPartCount).value_or(1), 1);
}

std::vector<std::string> all_parts(const fs::path& path, const File& part) {
  std::vector<std::string> parts = part_names(path.string());
  if (const int count = part_count(part); std::cmp_not_equal(parts.size(), count)) {
    fail(ErrorKind::bad_file,
         "{} is one of {} parts, so the others can be found only if it is named like "
         "model-00001-of-{:05}.gguf; give the parts their names back",
         path.string(), count, count);
  }
  return parts;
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

File open_metadata(const fs::path& path) {
  File file = open_part(path);
  if (file.metadata.integer(kPartIndex).value_or(0) == 0) return file;
  return open_numbered_part(all_parts(path, file).front(), 0, part_count(file));
}

File open(const fs::path& path) {
  File file = open_metadata(path);
  const int count = part_count(file);
  if (count <= 1) return file;

  const std::vector<std::string> parts = all_parts(path, file);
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

fs::path find_in_folder(const fs::path& folder) {
  std::vector<std::string> names;
  for (const fs::path& entry : entries_of(folder)) names.push_back(entry.filename().string());
  const std::vector<std::string> models = model_names(names);
  if (models.size() <= 1) return models.empty() ? fs::path() : folder / models.front();
  fail(ErrorKind::invalid_argument, "{} holds {} GGUF models; name one of them: {}",
       folder.string(), models.size(), fmt::join(models, ", "));
}

}  // namespace nybble::gguf
