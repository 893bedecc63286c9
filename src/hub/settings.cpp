#include "hub/settings.h"

#include <algorithm>
#include <charconv>

#include "base/ascii.h"
#include "base/error.h"
#include "base/text_file.h"
#include "base/user_folders.h"
#include "hub/names.h"

namespace nybble::hub {
namespace {

namespace fs = std::filesystem;

bool is_true(const char* variable) {
  const std::string value = lowercased(environment_value(variable).value_or(""));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

std::optional<fs::path> hub_home() {
  if (auto folder = environment_path("HF_HOME")) return folder;
  if (const auto folder = user_cache_folder()) return *folder / "huggingface";
  return std::nullopt;
}

// The token and where it came from.
std::pair<std::string, std::string> find_token() {
  if (is_true("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return {};
  for (const char* variable : {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}) {
    const std::string token = trimmed(environment_value(variable).value_or(""));
    if (!token.empty()) return {token, variable};
  }
  auto file = environment_path("HF_TOKEN_PATH");
  if (const auto home = hub_home(); home && !file) file = *home / "token";
  std::error_code error;
  if (!file || !fs::exists(*file, error)) return {};
  return {trimmed(read_text_file(*file)), file->string()};
}

}  // namespace

fs::path cache_folder() {
  for (const char* variable : {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}) {
    if (const auto folder = environment_path(variable)) return *folder;
  }
  if (const auto home = hub_home()) return *home / "hub";
  fail(ErrorKind::io, "this user has no home folder to keep models in; set HF_HOME");
}

bool is_offline() {
  return is_true(environment_value("HF_HUB_OFFLINE") ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE");
}

Connection connection_settings(const std::optional<std::string>& token) {
  Connection settings;
  settings.endpoint = environment_value("HF_ENDPOINT").value_or("https://huggingface.co");
  settings.endpoint.erase(settings.endpoint.find_last_not_of('/') + 1);

  std::tie(settings.token, settings.token_source) =
      token ? std::pair(*token, std::string("the argument `token`")) : find_token();
  if (!std::ranges::all_of(settings.token, [](char c) { return c > ' ' && c <= '~'; })) {
    fail(ErrorKind::invalid_argument,
         "the token in {} has a space or a character that no token has; copy it again",
         settings.token_source);
  }

  for (const char* variable : {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}) {
    if (const auto file = environment_value(variable)) {
      settings.certificate_file = *file;
      break;
    }
  }
  settings.certificate_folder = environment_value("SSL_CERT_DIR").value_or("");

  if (const auto text = environment_value("HF_HUB_DOWNLOAD_TIMEOUT")) {
    const char* end = text->data() + text->size();
    const auto result = std::from_chars(text->data(), end, settings.stall_seconds);
    if (result.ec != std::errc() || result.ptr != end || settings.stall_seconds <= 0) {
      fail(ErrorKind::invalid_argument,
           "HF_HUB_DOWNLOAD_TIMEOUT is '{}'; it must be a whole number of seconds above 0",
           printable(*text));
    }
  }
  return settings;
}

}  // namespace nybble::hub
