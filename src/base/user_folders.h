#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace nybble {

// Nothing if the variable is unset or empty.
std::optional<std::string> environment_value(const char* name);

// Nothing if the user has none.
std::optional<std::string> home_folder();

// A variable that holds a path, with a leading ~ and any $NAME or ${NAME} expanded, as they are not
// when it comes from a service file or a Dockerfile.
std::optional<std::filesystem::path> environment_path(const char* name);

// XDG_CACHE_HOME, or .cache in the home folder; nothing if the user has no home.
std::optional<std::filesystem::path> user_cache_folder();

}  // namespace nybble
