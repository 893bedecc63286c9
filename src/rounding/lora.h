#pragma once

#include <filesystem>

#include "checkpoint/checkpoint.h"
#include "graph/graph.h"
#include "models/vision/tower.h"
#include "nybble/model.h"

namespace nybble {

// The folder of options.lora, downloaded if that is a Hugging Face id. Empty if there is none.
std::filesystem::path locate_adapter(const LoadOptions& options);

// Does nothing if `adapter` is empty.
void apply_adapter(const std::filesystem::path& adapter, const Config& config, Tensors& tensors);

// transformers applies an adapter that lies in a model's folder; Nybble, only one that is named.
void warn_of_unused_adapter(const std::filesystem::path& folder, const LoadOptions& options);

// Once the encodings are chosen: gives each quantized matrix that an adapter changes, now or before
// it was saved, two thin products beside it. So its codes stay as they are.
void add_low_rank_products(Graph& graph, Checkpoint& checkpoint, const LoadOptions& options);
void add_low_rank_products(models::Tower& tower, Checkpoint& checkpoint,
                           const LoadOptions& options);

}  // namespace nybble
