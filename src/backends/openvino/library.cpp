#include "backends/openvino/library.h"

#include <algorithm>
#include <charconv>
#include <iterator>
#include <mutex>
#include <optional>
#include <vector>

#include "backends/openvino/openvino_backend.h"
#include "base/error.h"
#include "base/paths.h"
#include "base/shared_library.h"
#include "base/user_folders.h"
#include "graph/device.h"

namespace nybble::openvino {
namespace {

namespace fs = std::filesystem;

constexpr int kOldestRelease = 2025;

struct Loader {
  std::mutex mutex;
  fs::path hint;
  std::optional<Library> loaded;
};

// Never destroyed: a compile in the background may outlast main().
Loader& loader() { return permanent<Loader>(); }

// `root` may hold the libraries, or be a wheel, a Python environment or Intel's archive.
std::optional<fs::path> find_below(const fs::path& root) {
  std::vector<fs::path> folders = {root};
  for (const char* below :
       {"libs", "openvino/libs", "runtime/lib/intel64",  // and on Windows:
        "runtime/bin/intel64/Release", "Lib/site-packages/openvino/libs", "Library/bin"}) {
    folders.push_back(root / below);
  }
  for (const fs::path& python : entries_of(root / "lib", "python")) {
    folders.push_back(python / "site-packages/openvino/libs");
  }
  folders.push_back(root / "lib");
  for (const fs::path& folder : folders) {
    // A wheel's libraries have versioned names only.
    const auto files = entries_of(folder, SharedLibrary::file_name("openvino_c"));
    if (!files.empty()) return files.back();
  }
  return std::nullopt;
}

std::vector<fs::path> search_roots(const fs::path& hint) {
  std::vector<fs::path> roots;
  if (!hint.empty()) roots.push_back(hint);
  if (const auto cache = user_cache_folder()) roots.push_back(*cache / "nybble/openvino-runtime");
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX", "INTEL_OPENVINO_DIR"}) {
    if (const auto folder = environment_path(variable)) roots.push_back(*folder);
  }
  std::ranges::copy(SharedLibrary::usual_places(), std::back_inserter(roots));
  return roots;
}

Library load(const SharedLibrary& file) {
  Library ov;
#define NYBBLE_FIND(name, type) file.find("ov_" #name, ov.name);
  NYBBLE_OPENVINO_FUNCTIONS(NYBBLE_FIND)
#undef NYBBLE_FIND

  c::Version version{};
  ov.check(ov.get_openvino_version(&version), "tell its version");
  ov.version = version.build;
  ov.version_free(&version);
  int release = 0;
  std::from_chars(ov.version.data(), ov.version.data() + ov.version.size(), release);

  // Older releases number their element types differently.
  std::int64_t one = 1;
  c::Tensor* tensor = nullptr;
  std::size_t bytes = 0;
  if (ov.tensor_create(c::Element::f32, {1, &one}, &tensor) == c::Status::ok) {
    ov.tensor_get_byte_size(tensor, &bytes);
    ov.tensor_free(tensor);
  }
  if (release < kOldestRelease || bytes != sizeof(float)) {
    fail(ErrorKind::device, "version {} is too old", ov.version);
  }
  ov.check(ov.core_create(&ov.core), "start");
  return ov;
}

Library load(const fs::path& file) {
  try {
    return load(SharedLibrary(file));
  } catch (const Error& error) {
    fail(ErrorKind::device, "the OpenVINO in {} cannot be used: {}", file.parent_path().string(),
         error.what());
  }
}

// The first that is found decides: a second OpenVINO cannot be loaded beside a faulty one.
Library find_and_load(const fs::path& hint) {
  if (const auto named = environment_path("NYBBLE_OPENVINO")) {
    if (const auto file = find_below(*named)) return load(*file);
    fail(ErrorKind::device, "NYBBLE_OPENVINO is {}, which holds no {}", named->string(),
         SharedLibrary::file_name("openvino_c"));
  }
  for (const fs::path& root : search_roots(hint)) {
    if (const auto file = find_below(root)) return load(*file);
  }
  std::optional<SharedLibrary> on_search_path;
  try {
    on_search_path.emplace(SharedLibrary::file_name("openvino_c"));
  } catch (const Error&) {
    fail(ErrorKind::device, "OpenVINO is not installed");
  }
  return load(*on_search_path);
}

// OpenVINO's messages stack up the source lines that an exception passed, a line for each.
std::string without_trace(std::string_view message) {
  std::string text;
  while (!message.empty()) {
    const std::string_view line = message.substr(0, message.find('\n'));
    message.remove_prefix(std::min(line.size() + 1, message.size()));
    if (line.empty() || line.starts_with("Exception from ")) continue;
    text.append(text.empty() ? "" : " ").append(line);
  }
  return text;
}

}  // namespace

void Library::check(c::Status status, std::string_view action) const {
  if (status == c::Status::ok) return;
  std::string reason = fmt::format("status {}", static_cast<int>(status));
  if (const char* message = get_last_err_msg()) {
    reason = without_trace(message);
    free(message);
  }
  fail(ErrorKind::device, "OpenVINO could not {}: {}", action, reason);
}

const Library& library() {
  if (!kCanLoad) fail(ErrorKind::device, "OpenVINO cannot run in a build with AddressSanitizer");
  Loader& state = loader();
  const std::scoped_lock lock(state.mutex);
  if (!state.loaded) state.loaded = find_and_load(state.hint);
  return *state.loaded;
}

void set_library_hint(const fs::path& folder) {
  const std::scoped_lock lock(loader().mutex);
  loader().hint = folder;
}

}  // namespace nybble::openvino
