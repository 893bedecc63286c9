#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>

#include "checkpoint/tensor.h"

// The files that torch.save() writes: a zip archive since PyTorch 1.6, and bare pickles before.
namespace nybble::torch {

inline constexpr std::size_t kMaxTensors = 1 << 17;
inline constexpr std::size_t kMaxDimensions = 8;
inline constexpr std::size_t kMaxNameBytes = 1 << 10;

// The tensors of a state dict, also of one that lies under "state_dict", "model" or "module". They
// view `bytes`, which `backing` keeps alive; only one that is not contiguous is copied.
Tensors parse_state_dict(std::span<const std::byte> bytes, const std::string& file,
                         const Weight::Backing& backing = {});

Tensors read_state_dict(const std::filesystem::path& path);

}  // namespace nybble::torch
