#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "interpreter.h"
#include "nybble/request.h"

// Each part of nybble._core. _core.pyi describes them.
namespace nybble::python {

// Splices are flat, so the engine cannot tell an array of the wrong width from one of other rows.
struct ShapedRequest : Request {
  std::vector<std::size_t> splice_widths;
};

using ScorePairs = std::vector<std::pair<TokenId, float>>;

inline ScorePairs pairs_of(const std::vector<TokenScore>& scores) {
  ScorePairs pairs;
  for (const auto& [token, value] : scores) pairs.emplace_back(token, value);
  return pairs;
}

// Several Python threads may read and close one; the GIL orders them.
class EventStream {
 public:
  explicit EventStream(Stream stream) : stream_(std::make_unique<Stream>(std::move(stream))) {}

  nb::object next();  // a wait stops on Ctrl-C
  void close();

 private:
  Threaded<Stream> stream_;  // empty once it has ended
};

void bind_options(nb::module_& module);
void bind_requests(nb::module_& module);
void bind_images(nb::module_& module);
void bind_devices(nb::module_& module);
void bind_models(nb::module_& module);
void bind_conversations(nb::module_& module);
void bind_encoders(nb::module_& module);
void bind_folders(nb::module_& module);
void bind_gguf(nb::module_& module);
void bind_linear(nb::module_& module);
void bind_encoder_layers(nb::module_& module);
void bind_routes(nb::module_& module);

}  // namespace nybble::python
