#pragma once

#include <cstddef>
#include <cstdint>

// The part of OpenVINO's C API that Nybble calls, so that the build needs nothing of OpenVINO.
// tests/parity/test_openvino.py checks every line against the wheel's headers.
namespace nybble::openvino::c {

struct Core;
struct Model;
struct CompiledModel;
struct Request;
struct Tensor;
struct Context;

enum class Status : int { ok = 0 };
enum class Element : unsigned { f16 = 3, f32 = 4, u8 = 16 };

struct Shape {
  std::int64_t rank;
  std::int64_t* dimensions;
};

struct Version {
  const char* build;
  const char* description;
};

struct Devices {
  char** names;
  std::size_t count;
};

// X(name without its ov_, type)
#define NYBBLE_OPENVINO_FUNCTIONS(X)                                                     \
  X(get_last_err_msg, const char*())                                                     \
  X(free, void(const char*))                                                             \
  X(get_openvino_version, Status(Version*))                                              \
  X(version_free, void(Version*))                                                        \
  X(core_create, Status(Core**))                                                         \
  X(core_get_available_devices, Status(const Core*, Devices*))                           \
  X(available_devices_free, void(Devices*))                                              \
  X(core_get_property, Status(const Core*, const char*, const char*, char**))            \
  X(core_set_property, Status(const Core*, const char*, ...))                            \
  X(core_get_default_context, Status(const Core*, const char*, Context**))               \
  X(remote_context_create_host_tensor, Status(const Context*, Element, Shape, Tensor**)) \
  X(remote_context_free, void(Context*))                                                 \
  X(core_read_model_from_memory_buffer,                                                  \
    Status(const Core*, const char*, std::size_t, const Tensor*, Model**))               \
  X(model_free, void(Model*))                                                            \
  X(core_compile_model,                                                                  \
    Status(const Core*, const Model*, const char*, std::size_t, CompiledModel**, ...))   \
  X(compiled_model_create_infer_request, Status(const CompiledModel*, Request**))        \
  X(compiled_model_free, void(CompiledModel*))                                           \
  X(infer_request_set_tensor, Status(Request*, const char*, const Tensor*))              \
  X(infer_request_get_tensor, Status(const Request*, const char*, Tensor**))             \
  X(infer_request_infer, Status(Request*))                                               \
  X(infer_request_free, void(Request*))                                                  \
  X(tensor_create, Status(Element, Shape, Tensor**))                                     \
  X(tensor_create_from_host_ptr, Status(Element, Shape, void*, Tensor**))                \
  X(tensor_get_byte_size, Status(const Tensor*, std::size_t*))                           \
  X(tensor_data, Status(const Tensor*, void**))                                          \
  X(tensor_free, void(Tensor*))

template <typename Function>
using Pointer = Function*;

struct Api {
#define NYBBLE_DECLARE(name, type) Pointer<type> name = nullptr;
  NYBBLE_OPENVINO_FUNCTIONS(NYBBLE_DECLARE)
#undef NYBBLE_DECLARE
};

}  // namespace nybble::openvino::c
