#pragma once

#include <filesystem>
#include <string>

#include "graph/graph.h"

namespace nybble {

// The key under which compiled graphs and timings of a model are cached. It changes when the
// model's files or its encodings do. Reads no weight.
std::string model_identity(const std::filesystem::path& folder, const Graph& graph,
                           const std::filesystem::path& adapter);

}  // namespace nybble
