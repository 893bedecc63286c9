#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "backends/openvino/c_api.h"

// OpenVINO's objects as values. Every failure is an Error of the kind `device`.
namespace nybble::openvino {

using Properties = std::vector<std::pair<std::string, std::string>>;

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

std::vector<std::string> available_devices();
std::string device_property(const std::string& device, const char* key);
void set_device_properties(const std::string& device, const Properties& properties);

// Where the CPU plug-in stands in for a device, it computes in f32 on every processor, so that it
// checks the graph and nothing else. By default it may take bf16, and quantize the activations.
inline Properties exact_cpu_properties() {
  return {{"INFERENCE_PRECISION_HINT", "f32"}, {"DYNAMIC_QUANTIZATION_GROUP_SIZE", "0"}};
}

// Bytes that OpenVINO allocated, not cleared. They last while this, or anything of OpenVINO's, uses
// them.
class Bytes {
 public:
  explicit Bytes(std::size_t size);

  // Host memory that `device` reads in place. Nothing if its driver has none to give.
  static std::optional<Bytes> shared_with(const std::string& device, std::size_t size);

  std::span<std::byte> span() const;

 private:
  friend class CompiledGraph;
  explicit Bytes(c::Tensor* tensor);

  Owned<c::Tensor> tensor_;
};

class CompiledGraph {
 public:
  CompiledGraph(const std::string& xml, const Bytes& constants, const std::string& device,
                const Properties& properties);

  // Each later run() reads the input `port` from `data`. Costs nothing if it does so already.
  void bind(const std::string& port, c::Element type, std::initializer_list<std::int64_t> shape,
            const void* data);
  void run();

  // At least `size` bytes, valid until the next run().
  const std::byte* output(const std::string& port, std::size_t size) const;

 private:
  struct Binding {
    std::vector<std::int64_t> shape;
    const void* data = nullptr;
  };

  Owned<c::CompiledModel> model_;
  Owned<c::Request> request_;
  std::unordered_map<std::string, Binding> bindings_;
};

}  // namespace nybble::openvino
