#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <vector>

#include "graph/ops.h"

namespace nybble {

// Value i is the result of node i.
using ValueId = int;

struct Node {
  Op op;
  std::vector<ValueId> inputs;
  int width = 0;
  bool picked = false;  // comes after a PickRows, and so has only the rows that want logits
};

// What an op remembers of a sequence between steps.
enum class StateKind : std::uint8_t {
  growing,    // keys and values of every token so far
  windowed,   // keys and values, of which only the last `window` tokens are read
  recurrent,  // has no keys or values, but a fixed number of floats that each token changes
};

struct StateSpec {
  StateKind kind = StateKind::growing;
  int heads = 0;
  int head_size = 0;
  int window = 0;
  std::size_t floats = 0;  // if recurrent
};

// Marks a decoder that was trained to fill a blank, as ChatGLM-6B was. The tokens before
// `start_token` attend bidirectionally, and their coordinate on axis 0 is their position. From that
// token on, axis 0 stays at the blank's position, and axis 1 counts from 1.
struct BlankFilling {
  std::int32_t start_token = 0;
  std::vector<std::int32_t> blank_tokens;  // the first of these that the prompt has marks the blank
};

struct Graph {
  std::vector<Node> nodes;  // in an order that can be run; the last is the output
  std::vector<StateSpec> states;
  std::optional<BlankFilling> blank_filling;
  // A token at which the model's original code masks out all earlier ones. No op does that, so a
  // prompt that contains it is refused.
  std::optional<std::int32_t> document_end;

  int output_width() const { return nodes.back().width; }

  // The floats in a row of Batch::inputs; 0 if the graph has no Input.
  int input_width() const;

  // Whether a sequence must come in one step, because its rows see later ones.
  bool needs_whole_sequences() const;

  // The size of one sequence's recurrent states; 0 if there are none.
  std::size_t recurrent_bytes() const;

  // The token embedding: its columns are the width of a spliced row.
  const Embed& token_embedding() const;
  const Weight& token_table() const { return token_embedding().table; }

  // Each matrix once, in order of first use.
  std::vector<Weight> weights() const;

  // The size of those matrices once packed, apart from any that stay on disk.
  std::size_t weight_bytes() const;
};

// Appends ops, and checks the shapes of each.
class GraphBuilder {
 public:
  ValueId add(Op op, std::initializer_list<ValueId> inputs = {});
  int width(ValueId value) const;
  bool picked(ValueId value) const { return graph_.nodes.at(value).picked; }

  // The last value added is the output, and must come after a PickRows.
  Graph finish() &&;

 private:
  Graph graph_;
};

}  // namespace nybble
