#pragma once

#include <filesystem>

namespace nybble {

// The `mmproj` file that belongs to a GGUF model, by the names around it. Empty if there is none.
std::filesystem::path find_projector(const std::filesystem::path& model);

}  // namespace nybble
