#pragma once

#include <string>
#include <string_view>

#include "checkpoint/tensor.h"

// The quantized tensors of IPEX-LLM: flat bytes, row after row, each row a series of blocks.
namespace nybble::quantized {

bool is_ipex_type(std::string_view type);
std::string ipex_type_names();

// The tensor as rows of `columns` weights, in a folder of the low-bit `type`. `rows` is 0 if any
// count will do. Null if the bytes are no such matrix.
SharedRows ipex_rows(const Tensor& tensor, std::string_view type, int rows, int columns,
                     const std::string& what);

}  // namespace nybble::quantized
