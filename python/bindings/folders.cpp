#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "base/durable_file.h"
#include "base/staged_folder.h"
#include "bindings.h"
#include "hub/hub.h"
#include "load/save.h"
#include "model_files/tokenizer_files.h"

// Downloading a model's folder, and writing one safely.
namespace nybble::python {
namespace {

namespace fs = std::filesystem;

fs::path download(const std::string& id, bool weights, const nb::callable& on_progress,
                  const std::string& subfolder, const std::optional<fs::path>& cache,
                  const std::optional<std::string>& token, bool offline, bool force) {
  const hub::FetchOptions options{
      .weights = weights,
      .on_progress =
          [&](std::string_view file, std::uint64_t done, std::uint64_t total) {
            const Relocked guard;
            check_signals();
            if (!file.empty()) on_progress(lossy_text(file), done, total);
          },
      .on_warning = relock_and_warn,
      .for_transformers = true,
      .subfolder = subfolder,
      .cache = cache,
      .token = token,
      .offline = offline,
      .force = force};
  return unlocked([&] { return hub::fetch(id, options); });
}

void stage_folder(const fs::path& target, const nb::callable& write) {
  StagedFolder staged(target);
  if (nb::cast<bool>(write(staged.path()))) unlocked([&] { staged.commit(); });
}

void publish_file(const fs::path& file, const fs::path& target) {
  unlocked([&] { GrowingFile(file).publish(target); });
}

}  // namespace

void bind_folders(nb::module_& module) {
  module.def("download", download, nb::arg("id"), nb::arg("weights"), nb::arg("on_progress"),
             nb::arg("subfolder"), nb::arg("cache").none(), nb::arg("token").none(),
             nb::arg("offline"), nb::arg("force"));
  module.def("is_vocabulary_file", is_vocabulary_file, nb::arg("name"));
  module.def("check_folder_name", check_folder_name, nb::arg("folder"));
  module.def("stage_folder", stage_folder, nb::arg("target"), nb::arg("write"));
  module.def("publish_file", publish_file, nb::arg("file"), nb::arg("target"));
}

}  // namespace nybble::python
