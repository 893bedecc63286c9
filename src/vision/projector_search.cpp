#include "vision/projector_search.h"

#include <algorithm>
#include <set>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "base/ascii.h"
#include "base/paths.h"
#include "model_files/gguf_names.h"

namespace nybble {
namespace {

namespace fs = std::filesystem;

// The words of a GGUF file's name that say which model it is, and not in which type.
std::set<std::string> model_words(const std::string& name) {
  std::set<std::string> words;
  std::string word;
  for (const char c : lowercased(fs::path(gguf::part_names(name).front()).stem().string()) + "-") {
    if (c != '-' && c != '.' && c != ' ') {
      word += c;
      continue;
    }
    const std::string_view head =
        std::string_view(word).substr(0, word.find_first_of("0123456789"));
    const bool is_type = head == "q" || head == "iq" || head == "f" || head == "bf" || head == "fp";
    const bool is_filler = word == "mmproj" || word == "model" || word == "ggml" || word == "ud" ||
                           word == "of" || word.starts_with("000");
    if (!is_type && !is_filler && !word.empty()) words.insert(word);
    word.clear();
  }
  return words;
}

// People keep many models in one folder, so a tower belongs to a model only if its name says so,
// or if its name says nothing and there is no other model.
fs::path find_projector_in(const fs::path& folder, const std::set<std::string>& model) {
  std::vector<std::string> names;
  for (const fs::path& entry : entries_of(folder)) names.push_back(entry.filename().string());
  const bool alone = std::ranges::all_of(gguf::model_names(names), [&](const std::string& name) {
    return model_words(name) == model;
  });
  std::erase_if(names, [&](const std::string& name) {
    if (!gguf::is_projector(name) || name.starts_with('.')) return true;
    const std::set<std::string> words = model_words(name);
    return words.empty() ? !alone : !std::ranges::includes(model, words);
  });
  if (names.empty()) return {};
  const std::string halves = gguf::find_variant(names, "f16");
  return folder / (halves.empty() ? names.front() : halves);
}

}  // namespace

// A repository keeps large models in subfolders, and their tower at its top.
fs::path find_projector(const fs::path& model) {
  std::error_code error;
  const fs::path folder = absolute_path(model, error).parent_path();
  const std::set<std::string> words = model_words(model.filename().string());
  const fs::path found = find_projector_in(folder, words);
  const bool nested = folder.parent_path().parent_path().filename() == "snapshots";
  return found.empty() && nested ? find_projector_in(folder.parent_path(), words) : found;
}

}  // namespace nybble
