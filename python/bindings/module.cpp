#include "bindings.h"

// NOLINTNEXTLINE: the macro's own code
NB_MODULE(_core, module) {
  using namespace nybble::python;
  // A daemon thread or a forked child may rightly hold a model at exit.
  nb::set_leak_warnings(false);
  attach_to_interpreter();
  module.attr("__version__") = NYBBLE_VERSION;
  bind_images(module);
  bind_options(module);
  bind_requests(module);
  bind_devices(module);
  bind_models(module);
  bind_conversations(module);
  bind_encoders(module);
  bind_folders(module);
  bind_gguf(module);
  bind_linear(module);
  bind_encoder_layers(module);
  bind_routes(module);
}
