#pragma once

#include <filesystem>

namespace nybble {

// Throws if `folder` is not there yet and is named like a file, such as out.gguf: its caller
// expects a format that Nybble does not write.
void check_folder_name(const std::filesystem::path& folder);

}  // namespace nybble
