#pragma once

#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/config.h"
#include "checkpoint/tensor.h"

// What the readers of quantized folders share.
namespace nybble::quantized {

// For a setting with several names: the first that `config` has, or else the first of `keys`.
const char* first_key(const Config& config, std::initializer_list<const char*> keys);

// The text of a setting, in lower case.
std::string keyword(const Config& config, std::string_view key, std::string_view fallback);

// Throws "<key> is <found>, but Nybble reads <known>", with what to do.
[[noreturn]] void refuse(const Config& config, std::string_view key, std::string_view found,
                         std::string_view known);

// What comes before `suffix` in each name that ends with it.
std::vector<std::string> stems(const Tensors& tensors, std::string_view suffix);

// Removes a tensor that the format calls for, or throws.
Tensor extract(Tensors& tensors, const std::string& name, const std::string& source);

// Throws unless the tensor has this type and shape.
void require_form(const Tensor& tensor, std::string_view type,
                  const std::vector<std::size_t>& shape, std::string_view what);

// Takes the tensor's mapped pages out of resident memory.
void release(const Tensor& tensor);

// The same for `count` of its `rows` rows.
void release_rows(const Tensor& tensor, int rows, int first, int count);

}  // namespace nybble::quantized
