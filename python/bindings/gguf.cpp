#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include <filesystem>

#include "bindings.h"
#include "checkpoint/gguf/files.h"
#include "load/gguf_text.h"
#include "load/locate.h"
#include "load_options.h"

namespace nybble::python {
namespace {

std::filesystem::path locate(const std::filesystem::path& model, const Options& given) {
  return with_options(given, [&](const LoadOptions& options) {
    return locate_model(model.string(), Needs::weights, Reporter::of(options));
  });
}

nb::dict companions(const std::filesystem::path& path) {
  nb::dict files;
  for (const auto& [name, bytes] : unlocked([&] { return gguf_companions(path); })) {
    files[name.c_str()] = nb::bytes(bytes.data(), bytes.size());
  }
  return files;
}

nb::tuple vocabulary(const std::filesystem::path& path) {
  const gguf::File file = unlocked([&] { return gguf::open_metadata(path); });
  nb::list tokens;
  for (const std::string_view token : file.strings("tokenizer.ggml.tokens")) {
    tokens.append(nb::bytes(token.data(), token.size()));
  }
  const text::EmbeddedTemplates templates = read_gguf_templates(file);
  return nb::make_tuple(tokens, templates.tokens, templates.sources);
}

}  // namespace

void bind_gguf(nb::module_& module) {
  module.def("locate_model", locate, nb::arg("model"), nb::arg("options"));
  module.def("gguf_companions", companions, nb::arg("path"));
  module.def("gguf_vocabulary", vocabulary, nb::arg("path"));
}

}  // namespace nybble::python
