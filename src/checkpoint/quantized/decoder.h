#pragma once

#include <filesystem>
#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <string>

#include "checkpoint/config.h"
#include "checkpoint/tensor.h"

// Folders that another tool quantized. docs/reference/formats.md describes each format.
namespace nybble::quantized {

// Turns the tensors of a folder's files into those of the float model, with their codes unchanged,
// and its settings into that model's. `source` names the folder in errors. Reads no matrix.
using Decoder =
    std::function<void(Tensors& tensors, nlohmann::json& settings, const std::string& source)>;

// Empty for a float model. Throws, naming the setting, for a format that is not read. Needs none of
// the weights' files.
Decoder find_decoder(const std::filesystem::path& folder, const Config& config);

// Each takes the settings of its own format.
Decoder gptq_decoder(const Config& quantization);
Decoder awq_decoder(const Config& quantization);
Decoder fp8_decoder(const Config& quantization);
Decoder compressed_tensors_decoder(const Config& quantization);

inline constexpr const char* kIpexTypeKey = "bigdl_transformers_low_bit";
Decoder ipex_decoder(const Config& config);

}  // namespace nybble::quantized
