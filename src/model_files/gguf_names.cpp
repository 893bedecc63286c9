#include "model_files/gguf_names.h"

#include <fmt/core.h>

#include <charconv>
#include <cstddef>
#include <set>

#include "base/ascii.h"

namespace nybble::gguf {
namespace {

constexpr std::string_view kExtension = ".gguf";

std::string lower_case_file_name(std::string_view path) {
  return lowercased(path.substr(path.find_last_of("/\\") + 1));
}

// Types have underscores in them, so "q4_k" is no word of "model_q4_k_m.gguf".
bool has_word(std::string_view name, std::string_view word) {
  const auto is_one_of = [](char c, std::string_view set) { return set.find(c) != set.npos; };
  for (std::size_t at = name.find(word); at != name.npos; at = name.find(word, at + 1)) {
    const std::size_t end = at + word.size();
    if ((at == 0 || is_one_of(name[at - 1], "-._/")) &&
        (end == name.size() || is_one_of(name[end], "-./"))) {
      return true;
    }
  }
  return false;
}

// 0 unless all of `digits` is a number.
unsigned to_number(std::string_view digits) {
  unsigned number = 0;
  const char* end = digits.data() + digits.size();
  return std::from_chars(digits.data(), end, number).ptr == end ? number : 0;
}

}  // namespace

bool has_gguf_extension(std::string_view name) {
  return lower_case_file_name(name).ends_with(kExtension);
}

std::vector<std::string> part_names(std::string_view name) {
  constexpr std::size_t kSuffixSize = std::string_view("-00001-of-00002.gguf").size();
  if (name.size() < kSuffixSize || !has_gguf_extension(name)) return {std::string(name)};
  const std::string_view stem = name.substr(0, name.size() - kSuffixSize);
  const std::string_view suffix = name.substr(stem.size());
  const unsigned number = to_number(suffix.substr(1, 5));
  const unsigned count = to_number(suffix.substr(10, 5));
  if (suffix[0] != '-' || suffix.substr(6, 4) != "-of-" || number == 0 || number > count) {
    return {std::string(name)};
  }
  std::vector<std::string> parts;
  parts.reserve(count);
  for (unsigned part = 1; part <= count; ++part) {
    parts.push_back(fmt::format("{}-{:05}{}", stem, part, suffix.substr(6)));
  }
  return parts;
}

bool is_projector(std::string_view name) {
  return has_gguf_extension(name) && lower_case_file_name(name).find("mmproj") != std::string::npos;
}

std::vector<std::string> model_names(std::span<const std::string> names) {
  std::set<std::string> models;
  for (const std::string& name : names) {
    const std::string file = lower_case_file_name(name);
    // "model-imatrix-Q4_0.gguf" is a model that was made with one.
    const bool importance = file.ends_with("imatrix.gguf") || file.starts_with("imatrix");
    if (!has_gguf_extension(name) || file.starts_with('.') || is_projector(name) || importance ||
        file == kVocabularyFile) {
      continue;
    }
    models.insert(part_names(name).front());
  }
  return {models.begin(), models.end()};
}

std::string find_variant(std::span<const std::string> names, std::string_view variant) {
  std::string best;
  for (const std::string& name : names) {
    const bool fits = has_word(lowercased(name), lowercased(variant));
    if (fits && (best.empty() || name.size() < best.size())) best = name;
  }
  return best;
}

}  // namespace nybble::gguf
