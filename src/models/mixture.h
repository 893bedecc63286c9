#pragma once

#include <string>

#include "checkpoint/checkpoint.h"
#include "graph/graph.h"

// The feed-forward block of the families that have experts.
namespace nybble::models {

struct MixtureSpec {
  int experts = 0;
  int chosen = 0;
  int inner = 0;  // of one expert
  Weighting weighting = Weighting::softmax_of_chosen;
};

// `defaults`, with the counts of experts that the settings give.
MixtureSpec read_mixture_spec(const Config& config, MixtureSpec defaults);

// A layer without a bias that is never quantized.
Linear read_float_linear(Checkpoint& checkpoint, const std::string& module, int outputs,
                         int inputs);

// gate_proj, up_proj and down_proj; or as Mixtral has them, w1, w3 and w2.
Expert read_expert(Checkpoint& checkpoint, const std::string& module, int inner, int width);

// The router and the experts of the layer whose modules start with `prefix`. The experts may be
// under Mixtral's names or Qwen's, or stacked as transformers 5 holds them.
ValueId add_mixture(GraphBuilder& graph, Checkpoint& checkpoint, const std::string& prefix,
                    ValueId x, const MixtureSpec& spec, Activation activation);

}  // namespace nybble::models
