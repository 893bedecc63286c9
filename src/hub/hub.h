#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace nybble::hub {

struct FetchOptions {
  bool weights = true;  // false: the configuration, tokenizer and templates only
  // Called on the caller's thread, in bytes, for each file that is really downloaded; the last
  // call for a file has done == total. What it throws leaves fetch(), and the part is kept.
  // While the hub keeps it waiting, it is also called with no file and no bytes.
  std::function<void(std::string_view file, std::uint64_t done, std::uint64_t total)> on_progress;
  std::function<void(std::string_view message)> on_warning;  // a retry, or a wait for a lock
  bool projector = false;  // of a GGUF model, also its vision tower, if the repository has one
  // Before any part of a GGUF model is downloaded, this sees ever more of each part's start, until
  // it returns true. It refuses the model by throwing.
  std::function<bool(const std::string& file, std::string_view start)> check_header;
  // Fetches what Python's Auto classes read: never a GGUF model, and also one that was saved with
  // Nybble's linear layers. The model needs no tokenizer.
  bool for_transformers = false;
  std::string subfolder;                       // the model's folder within the repository
  std::optional<std::filesystem::path> cache;  // replaces the environment's cache folder
  std::optional<std::string> token;            // replaces the environment's; "" sends none
  bool offline = false;                        // as HF_HUB_OFFLINE
  bool force = false;                          // downloads even the files that are cached
};

// Whether `text` has the form `owner/name`, `owner/name:variant` or `name`, with or without
// `@revision`. A relative path can have that form too, so look on disk first.
bool is_model_id(std::string_view text);

// The model's snapshot folder in the Hugging Face cache, or its GGUF file there, after downloading
// what it lacks. A model that is wholly there costs no request.
std::filesystem::path fetch(std::string_view id, const FetchOptions& options = {});

}  // namespace nybble::hub
