#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <random>
#include <string>
#include <string_view>

namespace nybble::fuzz {

// A temporary folder made from one input, in which "\n=== NAME\n" starts each file.
//
// A .safetensors file that starts with "{" has its header on the first line, and is given that
// line's length. Otherwise no mutation could change a header's length and pass the first check.
class Folder {
 public:
  explicit Folder(std::string_view input) {
    constexpr std::string_view kMark = "\n=== ";
    std::filesystem::create_directory(path_);
    for (std::size_t at = input.find(kMark); at != std::string_view::npos;) {
      const std::size_t begin = at + kMark.size();
      at = input.find(kMark, begin);
      const std::string_view part = input.substr(begin, at - begin);
      const std::string_view name = part.substr(0, part.find('\n'));
      if (name.size() < part.size() && is_plain(name)) write(name, part.substr(name.size() + 1));
    }
  }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::filesystem::path& path() const { return path_; }

 private:
  static bool is_plain(std::string_view name) {
    return !name.empty() && name[0] != '.' && name.size() < 64 &&
           name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789._-") == name.npos;
  }

  void write(std::string_view name, std::string_view bytes) const {
    std::ofstream file(path_ / name, std::ios::binary);
    if (name.ends_with(".safetensors") && bytes.starts_with('{')) {
      const std::uint64_t length = std::min(bytes.find('\n'), bytes.size() - 1) + 1;
      file.write(reinterpret_cast<const char*>(&length), sizeof length);
    }
    file << bytes;
  }

  std::filesystem::path path_ = std::filesystem::temp_directory_path() /
                                ("nybble-fuzz-" + std::to_string(std::random_device()()));
};

}  // namespace nybble::fuzz
