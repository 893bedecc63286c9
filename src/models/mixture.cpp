#include "models/mixture.h"

#include <array>
#include <cstddef>
#include <vector>

#include "base/error.h"
#include "models/blocks.h"
#include "models/settings.h"

namespace nybble::models {
namespace {

constexpr Range<int> kExpertCount{1, 4096};

std::vector<Expert> read_experts(Checkpoint& checkpoint, const std::string& module,
                                 const MixtureSpec& spec, int width) {
  std::vector<Expert> experts;
  experts.reserve(spec.experts);
  if (const std::string stacked = module + ".gate_up_proj"; checkpoint.has(stacked)) {
    const std::vector<Weight> gates_and_ups = checkpoint.stacked_matrix_parts(
        stacked, spec.experts, std::array{spec.inner, spec.inner}, width);
    const std::vector<Weight> downs = checkpoint.stacked_matrix_parts(
        module + ".down_proj", spec.experts, std::array{width}, spec.inner);
    for (std::size_t i = 0; i < downs.size(); ++i) {
      experts.push_back({gates_and_ups[2 * i], gates_and_ups[2 * i + 1], downs[i]});
    }
    return experts;
  }
  for (int index = 0; index < spec.experts; ++index) {
    experts.push_back(
        read_expert(checkpoint, fmt::format("{}.{}", module, index), spec.inner, width));
  }
  return experts;
}

}  // namespace

MixtureSpec read_mixture_spec(const Config& config, MixtureSpec defaults) {
  MixtureSpec spec = defaults;
  spec.experts = read_size(config, "num_local_experts", "num_experts", kExpertCount, spec.experts);
  spec.chosen = config.integer("num_experts_per_tok", kExpertCount).value_or(spec.chosen);
  if (spec.chosen > spec.experts) {
    config.reject("num_experts_per_tok",
                  fmt::format("is {}, but there are only {} experts", spec.chosen, spec.experts));
  }
  return spec;
}

Linear read_float_linear(Checkpoint& checkpoint, const std::string& module, int outputs,
                         int inputs) {
  Linear linear = read_linear(checkpoint, module, outputs, inputs, false);
  linear.keeps_floats = true;
  return linear;
}

Expert read_expert(Checkpoint& checkpoint, const std::string& module, int inner, int width) {
  const bool numbered = checkpoint.has(module + ".w1.weight");
  return {
      checkpoint.matrix(module + (numbered ? ".w1.weight" : ".gate_proj.weight"), inner, width),
      checkpoint.matrix(module + (numbered ? ".w3.weight" : ".up_proj.weight"), inner, width),
      checkpoint.matrix(module + (numbered ? ".w2.weight" : ".down_proj.weight"), width, inner)};
}

ValueId add_mixture(GraphBuilder& graph, Checkpoint& checkpoint, const std::string& prefix,
                    ValueId x, const MixtureSpec& spec, Activation activation) {
  std::string module = prefix + "block_sparse_moe";
  if (!checkpoint.has(module + ".gate.weight")) module = prefix + "mlp";
  const int width = graph.width(x);
  const ValueId scores =
      graph.add(read_float_linear(checkpoint, module + ".gate", spec.experts, width), {x});
  return graph.add(Experts{.experts = read_experts(checkpoint, module + ".experts", spec, width),
                           .chosen = spec.chosen,
                           .weighting = spec.weighting,
                           .activation = activation},
                   {x, scores});
}

}  // namespace nybble::models
