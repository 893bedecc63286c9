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
};

// The first part of the GGUF model that is meant. Empty if no variant is named and the repository
// has other weights, or no GGUF model. Throws if it has none that fits.
std::string gguf_file(const Listing& listing, const Wanted& wanted);

// All but the weights themselves. If those are wanted, the index of any shards is among them, and a
// repository that Nybble cannot load is refused.
std::vector<std::string> settings_files(const Listing& listing, const Wanted& wanted);

// The snapshot must hold the settings_files(). The first part of a GGUF model holds its settings,
// so it is always among these.
std::vector<std::string> weight_files(const Listing& listing, const std::filesystem::path& snapshot,
                                      const Wanted& wanted);

// The names, and nothing more, of a snapshot's files that are not empty.
Listing list_folder(const std::filesystem::path& snapshot);

// Whether the snapshot has all that cannot be done without, judged with no listing from the hub.
bool is_usable(const std::filesystem::path& snapshot, const Wanted& wanted);

}  // namespace nybble::hub
