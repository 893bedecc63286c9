#include "hub/names.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/paths.h"
#include "hub/hub.h"

namespace nybble::hub {
namespace {

constexpr auto kNone = std::string_view::npos;

bool is_word_character(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
         (letter >= '0' && letter <= '9') || letter == '_';
}

bool is_name_character(char letter) {
  return is_word_character(letter) || letter == '-' || letter == '.';
}

// The hub's own rule. The cache's folder names rely on the ban on "--".
bool is_name(std::string_view name) {
  return !name.empty() && name.size() <= 96 && std::ranges::all_of(name, is_name_character) &&
         is_word_character(name.front()) && is_word_character(name.back()) &&
         name.find("--") == kNone && name.find("..") == kNone;
}

}  // namespace

std::optional<ModelId> parse_model_id(std::string_view text) {
  const std::size_t at = text.find('@');
  const std::string_view tagged = text.substr(0, at);
  const std::size_t colon = tagged.find(':');
  const std::string_view repository = tagged.substr(0, colon);
  const std::string_view variant = colon == kNone ? "" : tagged.substr(colon + 1);
  const std::string_view revision = at == kNone ? "main" : text.substr(at + 1);
  const std::size_t slash = repository.find('/');
  if (!is_name(repository.substr(0, slash)) ||
      (slash != kNone && !is_name(repository.substr(slash + 1))) || repository.ends_with(".git") ||
      !stays_inside(revision) || (colon != kNone && (slash == kNone || !stays_inside(variant)))) {
    return std::nullopt;
  }
  return ModelId{std::string(repository), std::string(revision), std::string(variant)};
}

bool is_model_id(std::string_view text) { return parse_model_id(text).has_value(); }

bool is_hex(std::string_view text, std::size_t length) {
  return text.size() == length && text.find_first_not_of("0123456789abcdef") == kNone;
}

std::string escape_for_url(std::string_view text, std::string_view keep) {
  std::string escaped;
  for (const char letter : text) {
    if (is_name_character(letter) || keep.find(letter) != kNone) {
      escaped += letter;
    } else {
      escaped += fmt::format("%{:02X}", static_cast<unsigned char>(letter));
    }
  }
  return escaped;
}

std::string trimmed(std::string text) {
  text.erase(text.find_last_not_of(" \t\r\n") + 1);
  return text.erase(0, text.find_first_not_of(" \t\r\n"));
}

std::string printable(std::string_view text) {
  std::string shown(text.substr(0, 300));
  std::ranges::replace_if(
      shown, [](unsigned char letter) { return letter < 0x20 || letter >= 0x7F; }, '?');
  return shown;
}

}  // namespace nybble::hub
