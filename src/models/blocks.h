#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "graph/graph.h"

// The parts that families are put together from. The add_ functions emit ops in the order that
// back ends fuse.
namespace nybble::models {

// `module` is the tensors' name without ".weight" or ".bias".
Linear read_linear(Checkpoint& checkpoint, const std::string& module, int outputs, int inputs,
                   bool bias, Layout layout = Layout::outputs_by_inputs);

// Splits a fused layer, such as qkv_proj, into layers of outputs[0], outputs[1]... outputs.
std::vector<Linear> read_linear_parts(Checkpoint& checkpoint, const std::string& module,
                                      std::span<const int> outputs, int inputs, bool bias,
                                      Layout layout = Layout::outputs_by_inputs);

// Splits interleaved fused layers into `parts` layers. Each of `modules` has `outputs` outputs, of
// which the first `run` belong to part 0, the next `run` to part 1, and so on in rotation.
std::vector<Linear> read_interleaved_linears(Checkpoint& checkpoint,
                                             const std::vector<std::string>& modules, int outputs,
                                             int inputs, bool bias, int parts, int run);

// A layer norm has a bias; an RMS norm has none.
Norm read_norm(Checkpoint& checkpoint, const std::string& module, NormKind kind, float epsilon,
               int width);

// Adds 1 to each gain, for a checkpoint that stores gain - 1, as Gemma's does.
Norm with_gain_above_one(Norm norm);

struct TokenMatrices {
  Weight embedding;
  Weight head;
};

// Reads the embedding `module` and the output head. If they are `tied`, the checkpoint needs only
// one of them. As in transformers, two stored matrices that differ are not tied.
TokenMatrices read_token_matrices(Checkpoint& checkpoint, const std::string& module, int tokens,
                                  int width, bool tied, const std::string& head_module = "lm_head");

struct SelfAttention {
  Linear query;
  Linear key;
  Linear value;
  std::optional<Norm> query_norm;  // of each head
  std::optional<Norm> key_norm;
  std::optional<Rotary> rotary;
  std::optional<Rotary> query_rotary;  // if it is not the keys'
  Attention attention;
  Linear output;
};

struct FeedForward {
  std::optional<Linear> gate;  // without one, `up` is activated
  Linear up;
  Activation activation = Activation::silu;
  Linear down;
};

// Adds a PickRows after `value`, unless it already has only the picked rows.
ValueId pick_rows(GraphBuilder& graph, ValueId value);

// hidden + branch, in the picked rows if the branch has only those.
ValueId add_residual(GraphBuilder& graph, ValueId hidden, ValueId branch);

// All of `block` but its output layer. Queries and keys come from `x`, values from `value_input`.
ValueId add_heads(GraphBuilder& graph, ValueId x, ValueId value_input, const SelfAttention& block);

// attention(x), without norm or residual. If `last`, only the rows that want logits.
ValueId add_attention_branch(GraphBuilder& graph, ValueId x, SelfAttention block, bool last);

// feed_forward(x), without norm or residual.
ValueId add_feed_forward_branch(GraphBuilder& graph, ValueId x, FeedForward block);

// hidden + feed_forward(norm(hidden))
ValueId add_feed_forward(GraphBuilder& graph, ValueId hidden, Norm norm, FeedForward block);

}  // namespace nybble::models
