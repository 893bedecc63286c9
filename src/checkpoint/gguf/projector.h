#pragma once

#include "checkpoint/config.h"
#include "checkpoint/gguf/container.h"
#include "checkpoint/tensor.h"

namespace nybble::gguf {

// A vision tower from llama.cpp's "mmproj" file, as its publisher's folder would have it.
struct Projector {
  Config settings;
  Config preprocessor;
  Tensors tensors;
  int width = 0;  // of the rows that it gives the decoder
};

Projector read_projector(const File& file);

}  // namespace nybble::gguf
