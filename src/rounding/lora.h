#pragma once

#include <filesystem>

#include "checkpoint/checkpoint.h"
#include "graph/graph.h"
#include "models/vision/tower.h"
#include "options/reporter.h"

namespace nybble {

// Adds the LoRA adapter in that folder to a model's tensors. Does nothing if `adapter` is empty.
void apply_adapter(const std::filesystem::path& adapter, const Config& config, Tensors& tensors);

// Merging an adapter into a quantized matrix would round it again. So the matrix keeps its codes,
// and the adapter's two thin matrices become products beside it. Choose the encodings first.
void add_low_rank_products(Graph& graph, Checkpoint& checkpoint, const Reporter& reporter);
void add_low_rank_products(models::Tower& tower, Checkpoint& checkpoint, const Reporter& reporter);

}  // namespace nybble
