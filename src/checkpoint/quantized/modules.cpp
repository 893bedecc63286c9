#include "checkpoint/quantized/modules.h"

#include <algorithm>
#include <utility>

#include "base/ascii.h"
#include "base/error.h"

namespace nybble::quantized {

const char* first_key(const Config& config, std::initializer_list<const char*> keys) {
  const auto found = std::ranges::find_if(keys, [&](const char* key) { return config.has(key); });
  return found == keys.end() ? *keys.begin() : *found;
}

std::string keyword(const Config& config, std::string_view key, std::string_view fallback) {
  return lowercased(config.text(key).value_or(std::string(fallback)));
}

void refuse(const Config& config, std::string_view key, std::string_view found,
            std::string_view known) {
  config.reject(key,
                fmt::format("is {}, but Nybble reads {}; use the original model, which it "
                            "quantizes itself",
                            found, known),
                ErrorKind::unsupported);
}

std::vector<std::string> stems(const Tensors& tensors, std::string_view suffix) {
  std::vector<std::string> found;
  for (const auto& [name, tensor] : tensors) {
    if (name.ends_with(suffix)) found.push_back(name.substr(0, name.size() - suffix.size()));
  }
  return found;
}

Tensor extract(Tensors& tensors, const std::string& name, const std::string& source) {
  auto node = tensors.extract(name);
  if (node.empty()) {
    fail(ErrorKind::bad_file,
         "{} has no tensor {}, which its quantization calls for; check that the weights are "
         "complete and belong to these settings",
         source, name);
  }
  return std::move(node.mapped());
}

void require_form(const Tensor& tensor, std::string_view type,
                  const std::vector<std::size_t>& shape, std::string_view what) {
  if (tensor.type == type && tensor.shape == shape) return;
  fail(ErrorKind::bad_file,
       "{} is {} {}, but its quantization calls for {} {}; check that the settings belong to these "
       "weights",
       what, tensor.type, describe_shape(tensor.shape), type, describe_shape(shape));
}

void release(const Tensor& tensor) { release_rows(tensor, 1, 0, 1); }

void release_rows(const Tensor& tensor, int rows, int first, int count) {
  if (tensor.backing.file == nullptr) return;
  const std::size_t row_bytes = tensor.bytes.size() / rows;
  tensor.backing.file->release(tensor.bytes.subspan(first * row_bytes, count * row_bytes));
}

}  // namespace nybble::quantized
