#include "load/locate.h"

#include <memory>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/paths.h"
#include "checkpoint/folder.h"
#include "checkpoint/gguf/files.h"
#include "checkpoint/gguf/model.h"
#include "checkpoint/gguf/projector.h"
#include "hub/hub.h"
#include "hub/names.h"
#include "model_files/gguf_names.h"
#include "models/registry.h"
#include "rounding/low_bit_names.h"

namespace nybble {
namespace {

namespace fs = std::filesystem;

bool names_a_file(std::string_view model) {
  if (model.find(':') != std::string_view::npos) return false;  // a file in a repository
  return gguf::has_gguf_extension(model) || model.ends_with(".safetensors") ||
         model.ends_with(".json");
}

[[noreturn]] void fail_as_missing(const fs::path& path) {
  std::error_code error;
  if (fs::is_symlink(path, error)) {
    fail(ErrorKind::not_found, "{} is a link to {}, which does not exist", path.string(),
         fs::read_symlink(path, error).string());
  }
  const fs::path absolute = absolute_path(path, error).lexically_normal();
  fs::path missing = absolute;
  while (missing.has_relative_path() && !fs::exists(missing.parent_path(), error)) {
    missing = missing.parent_path();
  }
  fail(ErrorKind::not_found,
       "{} does not exist ({} has no {}); name a model's folder or GGUF file, or a Hugging Face id "
       "such as HuggingFaceTB/SmolLM2-135M-Instruct",
       path.string(), missing.parent_path().string(), missing.filename().string());
}

// The file's header would tell too, but this needs no request.
void refuse_lattice_variant(const std::string& id) {
  const auto parsed = hub::parse_model_id(id);
  if (!parsed || !names_lattice_type(parsed->variant)) return;
  fail(ErrorKind::unsupported,
       "{} names a lattice type, which Nybble does not read; ask for another file, such as "
       "{}:Q4_K_M",
       id, parsed->repository);
}

bool check_gguf_start(const std::string& file, std::string_view start) {
  const std::optional<gguf::File> header =
      gguf::parse_header(std::as_bytes(std::span(start)), file);
  if (header) gguf::check_header(*header);
  return header.has_value();
}

// Fetches the settings alone, until more is asked for.
hub::FetchOptions fetch_options(const Reporter& reporter) {
  const auto on_progress = [&](std::string_view file, std::uint64_t done, std::uint64_t total) {
    reporter.report(
        {.stage = Progress::Stage::download, .item = file, .done = done, .total = total});
  };
  // The settings and the weights are fetched apart, and each fetch meets the same bad token.
  const auto on_warning = [&, said = std::make_shared<std::string>()](std::string_view message) {
    if (std::exchange(*said, message) != message) reporter.warn(message);
  };
  return {.weights = false, .on_progress = on_progress, .on_warning = on_warning};
}

fs::path fetch_settings(const std::string& id, const hub::FetchOptions& fetching) {
  try {
    return hub::fetch(id, fetching);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::not_found && error.kind() != ErrorKind::network) throw;
    // A mistyped relative path looks just like an id.
    fail(error.kind(), "there is no folder {} here, so it was taken for a Hugging Face id: {}", id,
         error.what());
  }
}

}  // namespace

fs::path fetch_repository(const std::string& id, const Reporter& reporter) {
  if (!hub::is_model_id(id)) return {};
  hub::FetchOptions fetching = fetch_options(reporter);
  fetching.weights = true;
  return hub::fetch(id, fetching);
}

fs::path locate_adapter(const fs::path& adapter, const Reporter& reporter) {
  std::error_code error;
  if (adapter.empty() || fs::is_directory(adapter, error)) return adapter;
  if (fs::exists(adapter, error)) return adapter.has_parent_path() ? adapter.parent_path() : ".";
  fs::path fetched = fetch_repository(adapter.generic_string(), reporter);
  if (!fetched.empty()) return fetched;
  fail(ErrorKind::not_found,
       "the adapter {} does not exist; name its folder or its Hugging Face id", adapter.string());
}

fs::path locate_model(const std::string& model, Needs needs, const Reporter& reporter) {
  if (model.empty() || model.find('\0') != std::string::npos) {
    fail(ErrorKind::invalid_argument, "name a model's folder or a Hugging Face id");
  }
  std::error_code error;
  if (fs::exists(model, error)) return find_model_folder(model);
  if (error) fail(ErrorKind::io, "cannot read {}: {}", model, error.message());
  if (!hub::is_model_id(model) || names_a_file(model) || fs::is_symlink(model, error)) {
    fail_as_missing(model);
  }

  hub::FetchOptions fetching = fetch_options(reporter);
  if (needs == Needs::settings) return fetch_settings(model, fetching);
  refuse_lattice_variant(model);
  fetching.check_header = check_gguf_start;
  const fs::path settings = fetch_settings(model, fetching);
  if (gguf::is_gguf(settings)) {  // its first part, which is too little for read_model_config()
    const gguf::File first = gguf::open_metadata(settings);
    gguf::check_header(first);
    fetching.projector =
        needs == Needs::weights && gguf::takes_projector(gguf::usual_model_type(first));
  } else {
    models::check_settings(read_model_config(settings));
  }
  fetching.weights = true;
  return hub::fetch(model, fetching);
}

}  // namespace nybble
