#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"
#include "models/network.h"
#include "nybble/model.h"

// Which encoding each matrix gets.
namespace nybble {

// Throws for types and group sizes that no model can take.
void check_low_bit_options(const LoadOptions& options);

// Whether keep_float's `part` is in the path of this tensor's module.
bool path_contains(std::string_view tensor, std::string_view part);

// Warns of the parts that can keep nothing in floats. `weights` are those of the graph, whose
// encodings are not chosen yet, and of its vision tower.
void check_keep_float(const Graph& graph, const std::vector<Weight>& weights,
                      const LoadOptions& options);

// The type that choosing and rounding go by. For an encoder in floats `auto` is sym_int8, with no
// transforms, since encoders are small and lose much in 4 bits.
std::string resolve_low_bit(const models::Network& network, const std::string& asked);

// A named type goes to every matrix. `auto` keeps what is packed already, and gives floats 4 bits,
// but the head 6. `4bit` gives a large head 5, and keeps only a model that is in 4 bits or fewer.
// A table of learned positions always keeps its type, since a step reads one row of
// it and rounding it costs much accuracy. Nor is a layer that keeps_floats ever rounded.
// Applies the recipe that options.low_bit names, keep_float, mixed_precision, group_size and the
// embedding's options, and warns where they can do nothing.
void choose_encodings(const Graph& graph, const LoadOptions& options);

// The last product's.
const Weight& output_head(const Graph& graph);

// The coarsest of the layers' and the head's.
Encoding main_encoding(const Graph& graph);

// Null if the model has none.
const Weight* position_table(const Graph& graph);

}  // namespace nybble
