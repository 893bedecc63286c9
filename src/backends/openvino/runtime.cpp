#include "backends/openvino/runtime.h"

#include <algorithm>
#include <array>
#include <tuple>

#include "backends/openvino/library.h"
#include "base/error.h"

namespace nybble::openvino {
namespace {

constexpr std::size_t kMaxProperties = 16;

std::span<std::byte> bytes_of(const c::Tensor* tensor) {
  const Library& ov = library();
  void* data = nullptr;
  std::size_t size = 0;
  ov.check(ov.tensor_data(tensor, &data), "show a tensor");
  ov.check(ov.tensor_get_byte_size(tensor, &size), "measure a tensor");
  return {static_cast<std::byte*>(data), size};
}

c::Tensor* allocate(std::size_t size) {
  const Library& ov = library();
  auto length = static_cast<std::int64_t>(std::max<std::size_t>(size, 1));
  c::Tensor* tensor = nullptr;
  ov.check(ov.tensor_create(c::Element::u8, {1, &length}, &tensor),
           fmt::format("allocate {} bytes", size));
  return tensor;
}

c::CompiledModel* compile(const std::string& xml, const c::Tensor* constants,
                          const std::string& device, const Properties& properties) {
  const Library& ov = library();
  c::Model* model = nullptr;
  ov.check(
      ov.core_read_model_from_memory_buffer(ov.core, xml.data(), xml.size(), constants, &model),
      "read the graph");
  const Owned<c::Model> owner(model, ov.model_free);

  // The function is variadic, and reads only as many of these as it is told to.
  std::array<const char*, 2 * kMaxProperties> words{};
  std::size_t count = 0;
  for (const auto& [key, value] : properties) {
    words.at(count++) = key.c_str();
    words.at(count++) = value.c_str();
  }
  c::CompiledModel* compiled = nullptr;
  const auto call = [&](auto... word) {
    return ov.core_compile_model(ov.core, model, device.c_str(), count, &compiled, word...);
  };
  ov.check(std::apply(call, words), "compile the graph for " + device);
  return compiled;
}

c::Request* make_request(const c::CompiledModel* model) {
  const Library& ov = library();
  c::Request* request = nullptr;
  ov.check(ov.compiled_model_create_infer_request(model, &request), "prepare the graph to run");
  return request;
}

}  // namespace

std::vector<std::string> available_devices() {
  const Library& ov = library();
  c::Devices devices{};
  ov.check(ov.core_get_available_devices(ov.core, &devices), "list its devices");
  const Owned<c::Devices> owner(&devices, ov.available_devices_free);
  return {devices.names, devices.names + devices.count};
}

std::string device_property(const std::string& device, const char* key) {
  const Library& ov = library();
  char* value = nullptr;
  ov.check(ov.core_get_property(ov.core, device.c_str(), key, &value),
           fmt::format("read {} of {}", key, device));
  const Owned<const char> owner(value, ov.free);
  return value;
}

void set_device_properties(const std::string& device, const Properties& properties) {
  const Library& ov = library();
  for (const auto& [key, value] : properties) {
    // The C API takes one pair at a call.
    ov.check(ov.core_set_property(ov.core, device.c_str(), key.c_str(), value.c_str(), nullptr),
             fmt::format("set {} of {}", key, device));
  }
}

Bytes::Bytes(c::Tensor* tensor) : tensor_(tensor, library().tensor_free) {}

Bytes::Bytes(std::size_t size) : Bytes(allocate(size)) {}

std::optional<Bytes> Bytes::shared_with(const std::string& device, std::size_t size) {
  const Library& ov = library();
  c::Context* context = nullptr;
  if (ov.core_get_default_context(ov.core, device.c_str(), &context) != c::Status::ok) return {};
  const Owned<c::Context> owner(context, ov.remote_context_free);
  auto length = static_cast<std::int64_t>(size);
  c::Tensor* tensor = nullptr;
  const c::Status status =
      ov.remote_context_create_host_tensor(context, c::Element::u8, {1, &length}, &tensor);
  if (status != c::Status::ok) return {};
  return Bytes(tensor);
}

std::span<std::byte> Bytes::span() const { return bytes_of(tensor_.get()); }

CompiledGraph::CompiledGraph(const std::string& xml, const Bytes& constants,
                             const std::string& device, const Properties& properties)
    : model_(compile(xml, constants.tensor_.get(), device, properties),
             library().compiled_model_free),
      request_(make_request(model_.get()), library().infer_request_free) {}

void CompiledGraph::bind(const std::string& port, c::Element type,
                         std::initializer_list<std::int64_t> shape, const void* data) {
  Binding& binding = bindings_[port];
  if (binding.data == data && std::ranges::equal(binding.shape, shape)) return;
  binding = {shape, nullptr};
  const Library& ov = library();
  c::Tensor* tensor = nullptr;
  ov.check(ov.tensor_create_from_host_ptr(type, {std::ssize(shape), binding.shape.data()},
                                          const_cast<void*>(data), &tensor),
           "wrap an input");
  const Owned<c::Tensor> owner(tensor, ov.tensor_free);
  ov.check(ov.infer_request_set_tensor(request_.get(), port.c_str(), tensor), "take an input");
  binding.data = data;
}

void CompiledGraph::run() {
  const Library& ov = library();
  ov.check(ov.infer_request_infer(request_.get()), "run the graph");
}

const std::byte* CompiledGraph::output(const std::string& port, std::size_t size) const {
  const Library& ov = library();
  c::Tensor* tensor = nullptr;
  ov.check(ov.infer_request_get_tensor(request_.get(), port.c_str(), &tensor), "give an output");
  const Owned<c::Tensor> owner(tensor, ov.tensor_free);  // the request holds it too
  const std::span<const std::byte> bytes = bytes_of(tensor);
  if (bytes.size() < size) {
    fail(ErrorKind::device, "OpenVINO gave {} bytes for the output {}, not {}", bytes.size(), port,
         size);
  }
  return bytes.data();
}

}  // namespace nybble::openvino
