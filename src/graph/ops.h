#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "graph/rotary.h"
#include "quant/weight.h"

namespace nybble {

// Every value is a matrix of f32 with one row per token; the sequences of a batch lie end to end.
// src/backends/reference defines each op exactly.

// () -> the table's row for each token, or for each position. A row that the batch splices in
// takes the place of a token's.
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
  bool keeps_floats = false;  // is small and decides much, as a router does: never rounded to codes
};

enum class NormKind : std::uint8_t { rms, layer };

// (x) -> each run of gain.size() columns normalized: a whole row, or each of its heads.
struct Norm {
  NormKind kind = NormKind::rms;
  float epsilon = 0;
  std::vector<float> gain;
  std::vector<float> bias;  // may be empty
};

// (x) -> in each head, each pair of columns turned. Columns past 2 pairs pass through.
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
  int window = 0;      // a token sees this many, itself included; 0 for all
  int state = 0;       // index into Graph::states, set by the builder
  float soft_cap = 0;  // unless 0, the scaled scores go through SoftCap with this limit
  // ALiBi: empty, or for each query head what a score loses for each slot that the key lies back.
  std::vector<float> slopes;
};

// (q, k, v) -> attention with no state and no order: a row sees its whole sequence, or the keys of
// its window in Batch::windows.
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

// (x) -> each column filtered over the last `taps` rows of its sequence, with zeros before the
// first. The state is recurrent.
struct Convolve {
  int taps = 0;
  std::vector<float> weights;  // tap by column; the last tap is the row's own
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
  static constexpr float kEpsilon = 1e-6F;  // joins the squared lengths

  int key_head(int value_head) const {
    return tiled ? value_head % key_heads : value_head / (value_heads / key_heads);
  }

  int key_heads = 0;
  int value_heads = 0;
  int key_size = 0;
  int value_size = 0;
  bool tiled = false;        // the order of value heads in GGUF files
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

// (x) -> the rows that the batch wants logits for. What follows costs nothing for the others.
struct PickRows {};

using Op = std::variant<Input, MutualAttention, Embed, Linear, Norm, Rotate, Attention, Activate,
                        Gate, Add, Scale, SoftCap, PickRows, Experts, Convolve, DeltaRule>;

std::string_view op_name(const Op& op);

// Row `index` of the op's table, packed as `table`, with its scale applied.
void embed_row(const Embed& op, const PackedMatrix& table, int index, std::span<float> out);

}  // namespace nybble
