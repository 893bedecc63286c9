#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "bindings.h"
#include "load_options.h"
#include "nybble/encoder.h"

namespace nybble::python {
namespace {

using SharedEncoder = Threaded<Encoder>;

SharedEncoder load_encoder(const std::filesystem::path& model, const Options& given) {
  return SharedEncoder(with_options(given, [&](const LoadOptions& options) {
    return std::make_unique<Encoder>(Encoder::load(model.string(), options));
  }));
}

FloatArray encode(const SharedEncoder& shared, const std::optional<nb::str>& query,
                  const std::vector<nb::str>& texts, std::optional<bool> truncate,
                  const std::optional<std::string>& prefix) {
  const Encoder& encoder = shared.get();
  std::vector<std::string> bytes;
  for (const nb::str& text : texts) bytes.emplace_back(utf8(text));
  const std::string_view asked = query ? utf8(*query) : "";
  const EncodeOptions options{
      .truncate = truncate, .prefix = prefix, .on_progress = [](auto...) { poll_signals(); }};
  Encoded result = unlocked([&] {
    return query ? encoder.rerank(asked, bytes, options) : encoder.embed(bytes, options);
  });
  // The words have no count, so that Python shows them once and not for every batch.
  if (result.windowed_texts > 0) {
    warn("a text was longer than the context of " + std::to_string(encoder.info().context) +
         " tokens, and was read in windows");
  }
  return to_matrix(std::move(result.values), texts.size(), result.width);
}

}  // namespace

void bind_encoders(nb::module_& module) {
  nb::class_<SharedEncoder>(module, "Encoder")
      .def_static("load", load_encoder, nb::arg("model"), nb::arg("options"))
      .def_prop_ro("info", [](const SharedEncoder& self) { return self.even_if_forked().info(); })
      .def("encode", encode, nb::arg("query").none(), nb::arg("texts"), nb::arg("truncate").none(),
           nb::arg("prefix").none());
}

}  // namespace nybble::python
