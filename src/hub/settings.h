#pragma once

#include <filesystem>
#include <optional>
#include <string>

// What the environment says, read as `huggingface_hub` reads it. docs/reference/hub.md lists the
// variables.
namespace nybble::hub {

std::filesystem::path cache_folder();
bool is_offline();

struct Connection {
  std::string endpoint;      // with no slash at the end
  std::string token;         // may be empty
  std::string token_source;  // the variable or file that held it
  std::string certificate_file;
  std::string certificate_folder;
  int stall_seconds = 30;
};

Connection connection_settings(const std::optional<std::string>& token);

}  // namespace nybble::hub
