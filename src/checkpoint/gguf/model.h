#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "checkpoint/config.h"
#include "checkpoint/gguf/container.h"
#include "checkpoint/tensor.h"

// A GGUF file as the Hugging Face model that it was made from.
namespace nybble::gguf {

struct Model {
  Config config;
  Tensors tensors;
};

// Reads no matrix. Throws for an architecture or a tensor type that Nybble does not have.
Model read_model(const File& file);

// Throws likewise, from what the header of one part of a model shows.
void check_header(const File& part);

// The model_type that the file's architecture usually stands for; empty for an unknown one.
std::string usual_model_type(const File& file);

// `role` is "bos", "eos", "padding" or the like.
std::optional<int> special_token(const File& file, std::string_view role);

// What generation_config.json would hold: the stop tokens, and the sampling that the file suggests.
Config read_generation_config(const File& file);

}  // namespace nybble::gguf
