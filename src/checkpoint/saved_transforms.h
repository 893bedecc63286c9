#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/config.h"
#include "checkpoint/safetensors.h"

// The input transforms of a saved model. Matrices that share one name the same tensors, and share
// it again when they are loaded.
namespace nybble {

class TransformWriter {
 public:
  explicit TransformWriter(std::span<const Weight> matrices);

  // What a matrix's entry in the table gains, from its leading comma; empty with no transform.
  std::string fields(const Weight& matrix) const;

  std::vector<HeaderEntry> entries() const;

  // Those entries' bytes, once the matrices have been packed.
  void write(const std::function<void(std::span<const std::byte>)>& sink) const;

 private:
  std::vector<SharedTransform> transforms_;
  std::map<const InputTransform*, std::string> owners_;  // the first matrix that has each
};

class TransformReader {
 public:
  explicit TransformReader(Tensors& tensors) : tensors_(tensors) {}

  // From a matrix's entry in the table; null if it has none.
  SharedTransform read(const Config& entry, Encoding encoding, int columns);

 private:
  template <typename T>
  std::vector<T> values(const Config& settings, std::string_view key, std::string_view type);

  Tensors& tensors_;
  std::map<std::string, SharedTransform> known_;  // by their settings and width
};

}  // namespace nybble
