#pragma once

#include <vector>

#include "graph/graph.h"
#include "models/vision/tower.h"
#include "options/reporter.h"
#include "rounding/weight_settings.h"

// Chooses each matrix's encoding.
namespace nybble {

inline void check_low_bit_options(const LoadOptions& options) { WeightSettings::of(options); }

// Warns of each entry of keep_float that has no effect on the graph or its vision tower. Call it
// before the graph's encodings are chosen.
void check_keep_float(const Graph& graph, const std::vector<Weight>& tower_weights,
                      const WeightSettings& settings, const Reporter& reporter);

// A named type goes to every matrix. `auto` keeps the matrices that are quantized already, and
// gives floats 4 bits and the output head 6. `4bit` gives a large head 5 bits, and rounds a
// quantized model again unless it is in 4 bits or fewer.
// Two kinds are never rounded: layers that are marked keeps_floats, and a table of learned
// positions, of which a step reads only one row.
void choose_encodings(const Graph& graph, const WeightSettings& settings,
                      const Reporter& reporter = {});

// The same for a vision tower, whose floats get 8 bits under `auto`: it is a small part of the
// memory, and 4 bits change its output a lot. Returns the coarsest encoding.
Encoding choose_encodings(const models::Tower& tower, const WeightSettings& settings);

// The matrix of the graph's last product.
const Weight& output_head(const Graph& graph);

// The coarsest encoding among the layers and the head.
Encoding main_encoding(const Graph& graph);

// The table of learned positions, or null if the model has none.
const Weight* position_table(const Graph& graph);

}  // namespace nybble
