#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "hub/listing.h"

// Which of a repository's files Nybble reads.
namespace nybble::hub {

struct Wanted {
  bool weights = true;
  bool projector = false;
  std::string variant;
  bool for_transformers = false;  // as in FetchOptions
};

// The first part of the GGUF model that `wanted` names. Empty if no variant is named and the
// repository has other weights, or no GGUF model. Throws if no GGUF model has that variant.
std::string gguf_file(const Listing& listing, const Wanted& wanted);

// The files to fetch before the weights: settings, templates and the tokenizer. If weights are
// wanted, this adds the index of their shards, and throws for a repository that Nybble cannot load.
std::vector<std::string> settings_files(const Listing& listing, const Wanted& wanted);

// The files with the weights. The snapshot must already hold the settings_files(). The first part
// of a GGUF model is listed even if no weights are wanted, because it holds the settings.
std::vector<std::string> weight_files(const Listing& listing, const std::filesystem::path& snapshot,
                                      const Wanted& wanted);

// Lists the files of a snapshot that are not empty. Only their names are filled in.
Listing list_folder(const std::filesystem::path& snapshot);

// Whether the snapshot has the files that a load cannot do without. It does not ask the hub.
bool is_usable(const std::filesystem::path& snapshot, const Wanted& wanted);

}  // namespace nybble::hub
