#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/config.h"
#include "quant/weight.h"

// The GGUF container, versions 2 and 3: metadata and named tensors, whatever they mean.
namespace nybble::gguf {

// Far above any model's needs. They bound what a header can make the reader allocate.
inline constexpr std::size_t kMaxKeys = 1 << 16;
inline constexpr std::size_t kMaxTensors = 1 << 16;
inline constexpr std::size_t kMaxListItems = 1 << 23;  // in all lists together
inline constexpr std::size_t kMaxNameBytes = 1 << 10;  // of a key or a tensor
inline constexpr std::size_t kMaxDimensions = 4;

// A row of a tensor is a whole number of blocks.
struct TensorType {
  std::uint32_t id;
  std::string_view name;  // as ggml has it: "F16", "Q4_K"...
  std::size_t block_weights;
  std::size_t block_bytes;
};

struct StoredTensor {
  TensorType type;
  std::vector<std::size_t> shape;  // row-major, which is the reverse of the file's order
  std::span<const std::byte> bytes;
  Weight::Backing backing;
};

struct File {
  // Numbers, flags, strings and lists of numbers, by their full keys. Its source() names the file.
  Config metadata;
  // Lists of strings hold whole vocabularies, so they stay views of the file's bytes.
  std::map<std::string, std::vector<std::string_view>, std::less<>> string_lists;
  std::map<std::string, StoredTensor, std::less<>> tensors;
  std::span<const std::byte> header;  // up to the end of the metadata
  Weight::Backing backing;

  // Empty if absent.
  std::span<const std::string_view> strings(std::string_view key) const;
};

// Reads the header, and checks that every tensor lies within `bytes`. `backing` keeps them alive,
// and `source` names them in errors.
File parse(std::span<const std::byte> bytes, const std::string& source,
           const Weight::Backing& backing = {});

// The header alone, from the start of a file: the tensors have no bytes. Unset if it goes on past
// `start`.
std::optional<File> parse_header(std::span<const std::byte> start, const std::string& source);

// The bytes of a file with the same metadata and no tensors.
std::string without_tensors(const File& file);

}  // namespace nybble::gguf
