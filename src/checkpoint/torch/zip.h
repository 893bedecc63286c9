#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string_view>

namespace nybble::torch {

inline constexpr std::string_view kZipMagic = "PK\x03\x04";

// The members of a zip or zip64 archive, by name, as views of `bytes`. PyTorch compresses none, and
// one that is compressed throws. Checksums are not read, since that would read every weight.
std::map<std::string_view, std::span<const std::byte>> read_zip(std::span<const std::byte> bytes,
                                                                std::string_view file);

}  // namespace nybble::torch
