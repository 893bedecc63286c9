#pragma once

#include <cstdint>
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
};

// () -> the columns [first, first + width) of each row of Batch::inputs.
struct Input {
  int first = 0;
  int width = 0;
};

// (x) -> x weight^T + bias
struct Linear {
  Weight weight;
  std::vector<float> bias;  // may be empty
};

enum class NormKind : std::uint8_t { rms, layer };

// (x) -> each run of gain.size() columns normalized: a whole row, or each of its heads.
struct Norm {
  NormKind kind = NormKind::rms;
  float epsilon = 0;
  std::vector<float> gain;
  std::vector<float> bias;  // may be empty
};

// (x) -> in each head, column i turned with column i + pairs. Columns past 2 pairs pass through.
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
  float scale = 1;  // multiplies the scores
  int window = 0;   // a token sees this many, itself included; 0 for all
  int state = 0;    // index into Graph::states, set by the builder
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
enum class Activation : std::uint8_t { silu, gelu_tanh, gelu_erf, relu, gelu_quick, tanh };

// (x) -> activation(x)
struct Activate {
  Activation activation = Activation::silu;
};

// (gate, up) -> activation(gate) * up
struct Gate {
  Activation activation = Activation::silu;
};

// (a, b) -> a + b
struct Add {};

// (x) -> the rows that the batch wants logits for. What follows costs nothing for the others.
struct PickRows {};

using Op = std::variant<Input, MutualAttention, Embed, Linear, Norm, Rotate, Attention, Activate,
                        Gate, Add, PickRows>;

std::string_view op_name(const Op& op);

}  // namespace nybble
