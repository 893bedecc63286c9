#pragma once

#include <string_view>

#include "checkpoint/gguf/container.h"
#include "checkpoint/tensor.h"
#include "quant/row_source.h"

// ggml's tensor types, each in the run-time encoding that holds its codes and scales unchanged.
namespace nybble::gguf {

// All dimensions but the last count as rows. Reads nothing. Throws for a type that has no such
// encoding; `what` names the tensor then.
SharedRows stored_rows(const StoredTensor& tensor, std::string_view what);

// The same as a checkpoint's tensor.
Tensor to_tensor(const StoredTensor& tensor, std::string_view what);

}  // namespace nybble::gguf
