#pragma once

#include <concepts>
#include <cstdint>
#include <span>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

#include "graph/rotary.h"
#include "quant/weight.h"

namespace nybble {

// Every value is a matrix of f32 with one row per token; the sequences of a batch lie end to end.
// An op's comment reads (inputs) -> result, and src/backends/reference defines it exactly.

// () -> the table's row for each token, or for each position. Where Batch::spliced has an
// embedding, such as one from a vision encoder, that replaces the token's row.
struct Embed {
  enum class Index : std::uint8_t { token, position };
  Weight table;
  Index index = Index::token;
  float scale = 1;  // multiplies the table's rows, but not spliced ones
};

// () -> the columns [first, first + width) of each row of Batch::inputs.
struct Input {
  int first = 0;
  int width = 0;
};

// (x) -> x weight^T + bias
struct Linear {
  Weight weight;
  std::vector<float> bias;    // may be empty
  bool keeps_floats = false;  // never quantized: it is small and sensitive, like a MoE router
};

enum class NormKind : std::uint8_t { rms, layer };

// (x) -> each run of gain.size() columns normalized: a whole row, or each of its heads.
struct Norm {
  NormKind kind = NormKind::rms;
  float epsilon = 0;
  std::vector<float> gain;
  std::vector<float> bias;  // may be empty
};

// (x) -> rotary position embedding (RoPE) of each head. Only its first 2 * rotary.pairs() columns
// are rotated, and the rest pass through.
struct Rotate {
  int head_size = 0;
  Rotary rotary;
};

// (q, k, v) -> causal attention, after k and v have joined the cached state. Query head h reads
// key head h / (heads / kv_heads).
struct Attention {
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  float scale = 1;     // multiplies the scores
  int window = 0;      // sliding window in tokens, counting the current one; 0 for none
  int state = 0;       // index into Graph::states, set by the builder
  float soft_cap = 0;  // unless 0, the scaled scores go through SoftCap with this limit
  // ALiBi: empty, or one per query head. A score is lowered by the slope times the key's distance.
  std::vector<float> slopes;
};

// (q, k, v) -> bidirectional attention, with no cache. A row attends to its whole sequence, or if
// `windowed` to the keys of its entry in Batch::windows.
struct MutualAttention {
  int heads = 0;
  int head_size = 0;
  float scale = 1;
  bool windowed = false;
};

// gelu_quick is x sigmoid(1.702 x).
enum class Activation : std::uint8_t { silu, gelu_tanh, gelu_erf, relu, gelu_quick, tanh, sigmoid };

// (x) -> activation(x)
struct Activate {
  Activation activation = Activation::silu;
};

// (gate, up) -> activation(gate) * up
struct Gate {
  Activation activation = Activation::silu;
};

// down(activation(gate x) * up x). All the experts of an op have the same shape.
struct Expert {
  Weight gate;
  Weight up;
  Weight down;
};

// How a chosen expert's score becomes its weight.
enum class Weighting : std::uint8_t { softmax_of_chosen, softmax_of_all, sigmoid };

// (x, a score per expert) -> for each row, the weighted sum of the `chosen` experts that score
// highest. Of two that tie, the earlier wins.
struct Experts {
  std::vector<Expert> experts;
  int chosen = 0;
  Weighting weighting = Weighting::softmax_of_chosen;
  Activation activation = Activation::silu;
};

// (x) -> causal depthwise convolution: each column is filtered over the last `taps` rows of its
// sequence, with zeros before the first. The previous rows are a recurrent state.
struct Convolve {
  int taps = 0;
  std::vector<float> weights;  // [tap][column]; the last tap multiplies the current row
  int state = 0;               // set by the builder
};

// ([queries, keys, values], steps, strengths) -> the gated delta rule. Each value head has a step,
// a strength, and a recurrent memory M of key_size x value_size. Value head h takes q and k from
// key_head(h), scaled to length 1. For each row:
//
//   M *= exp(-rate softplus(step + step_bias))
//   M += k sigmoid(strength) (v - k M)
//   result = q M / sqrt(key_size)
struct DeltaRule {
  static constexpr float kEpsilon = 1e-6F;  // added to the squared lengths of q and k

  int key_head(int value_head) const {
    return tiled ? value_head % key_heads : value_head / (value_heads / key_heads);
  }

  int key_heads = 0;
  int value_heads = 0;
  int key_size = 0;
  int value_size = 0;
  bool tiled = false;        // value heads cycle through the key heads, as in GGUF files
  std::vector<float> rates;  // per value head
  std::vector<float> step_bias;
  int state = 0;  // set by the builder
};

// (a, b) -> a + b
struct Add {};

// (x) -> factor x
struct Scale {
  float factor = 1;
};

// (x) -> limit tanh(x / limit)
struct SoftCap {
  float limit = 1;
};

// (x) -> the rows that the batch wants logits for. Later ops compute only those.
struct PickRows {};

using Op = std::variant<Input, MutualAttention, Embed, Linear, Norm, Rotate, Attention, Activate,
                        Gate, Add, Scale, SoftCap, PickRows, Experts, Convolve, DeltaRule>;

std::string_view op_name(const Op& op);

// How an op uses one of its weight matrices.
struct WeightUse {
  enum class Kind : std::uint8_t { table, dense, expert };
  Kind kind = Kind::dense;
  // The share of a step's rows that are multiplied by the matrix, on average. 0 for a table, whose
  // rows are only looked up.
  double share = 1;
};

template <typename T, typename... Choices>
concept OneOf = (std::same_as<T, Choices> || ...);

// Calls visit(weight, use) for each weight matrix of an Op, which may be const. Saving, quantizing
// and the memory plan all find the weights this way.
template <typename AnyOp, typename Visit>
void for_each_weight(AnyOp& any_op, const Visit& visit) {
  const auto walk = [&]<typename T>(T& op) {
    using Plain = std::remove_const_t<T>;
    if constexpr (std::same_as<Plain, Embed>) {
      visit(op.table, WeightUse{WeightUse::Kind::table, 0});
    } else if constexpr (std::same_as<Plain, Linear>) {
      visit(op.weight, WeightUse{WeightUse::Kind::dense, 1});
    } else if constexpr (std::same_as<Plain, Experts>) {
      const double share = op.chosen / static_cast<double>(op.experts.size());
      for (auto& expert : op.experts) {
        for (auto* weight : {&expert.gate, &expert.up, &expert.down}) {
          visit(*weight, WeightUse{WeightUse::Kind::expert, share});
        }
      }
    } else {
      static_assert(OneOf<Plain, Input, MutualAttention, Norm, Rotate, Attention, Activate, Gate,
                          Add, Scale, SoftCap, PickRows, Convolve, DeltaRule>,
                    "visit the new op's weights above, or list it here if it has none");
    }
  };
  std::visit(walk, any_op);
}

// Row `index` of the op's table, packed as `table`, with its scale applied.
void embed_row(const Embed& op, const PackedMatrix& table, int index, std::span<float> out);

}  // namespace nybble
