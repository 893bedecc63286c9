#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "models/blocks.h"
#include "models/network.h"
#include "models/rotary_settings.h"

// The decoder of Llama, and of every family that stacks its layers the same way. A family gives its
// sizes and tensor names in a DecoderSpec, and overrides the parts of DecoderBuilder in which it
// differs.
namespace nybble::models {

// What a family takes for keys that config.json leaves out. These are Llama's.
struct DecoderDefaults {
  int vocabulary = 32000;
  int hidden_size = 4096;
  int intermediate_size = 11008;
  int layers = 32;
  int heads = 32;
  std::optional<int> kv_heads;   // unset: as many as the query heads
  std::optional<int> head_size;  // unset: hidden size / heads
  int max_positions = 2048;
  double epsilon = 1e-6;
  bool tied = false;
  RotaryDefaults rotary;
  std::optional<std::int32_t> stop_token = 2;
};

// Modules, without ".weight". For a prefix on them all, build from a Checkpoint::view().
struct DecoderNames {
  std::string embedding = "model.embed_tokens";
  std::string layers = "model.layers";
  std::string final_norm = "model.norm";
  std::string head = "lm_head";

  // Within a layer, where the mixer is the attention or what replaces it. A list with a single name
  // means that its projections are fused into one tensor, in the order shown here.
  std::string mixer_norm = "input_layernorm";
  std::vector<std::string> query_key_value = {"self_attn.q_proj", "self_attn.k_proj",
                                              "self_attn.v_proj"};
  std::string query_norm = "self_attn.q_norm";
  std::string key_norm = "self_attn.k_norm";
  std::string output = "self_attn.o_proj";
  std::string feed_forward_norm = "post_attention_layernorm";
  std::vector<std::string> gate_up = {"mlp.gate_proj", "mlp.up_proj"};
  std::string down = "mlp.down_proj";

  // Norms of each branch's result, before it joins the residual; empty for none.
  std::string after_mixer_norm;
  std::string after_feed_forward_norm;
};

struct DecoderSpec {
  int vocabulary = 0;
  int hidden_size = 0;
  int intermediate_size = 0;
  int layers = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  float epsilon = 0;
  Activation activation = Activation::silu;
  RotarySettings positions;
  bool tied = false;
  std::optional<std::int32_t> stop_token;

  // Left to each family.
  DecoderNames names;
  bool qkv_bias = false;
  bool output_bias = false;
  bool feed_forward_bias = false;
  bool head_norm = false;    // a norm on each head of the queries and keys
  std::vector<int> windows;  // one per layer, 0 for none; empty if no layer has one
};

// From the keys of Llama's config.json.
DecoderSpec read_decoder_spec(const Config& config, const DecoderDefaults& defaults = {});

// For a family with keys of its own: throws, naming the key, unless the spec's key heads divide its
// query heads and its head size is a multiple of `size_unit`.
void check_heads(const Config& config, const DecoderSpec& spec, std::string_view kv_heads_key,
                 std::string_view size_key, int size_unit = 2);

class DecoderBuilder {
 public:
  DecoderBuilder(DecoderSpec spec, Checkpoint& checkpoint);
  DecoderBuilder(const DecoderBuilder&) = delete;
  DecoderBuilder& operator=(const DecoderBuilder&) = delete;
  virtual ~DecoderBuilder() = default;

  Network build() &&;

 protected:
  struct Layer {
    int index = 0;
    std::string prefix;  // of its modules, with the dot
    bool last = false;   // only the rows that want logits go on past its mixer
  };

  // These read a layer's parts from the checkpoint.
  virtual TokenMatrices tokens();
  virtual Norm norm(const std::string& module, int width);
  virtual std::vector<Linear> query_key_value(const Layer& layer);
  virtual SelfAttention attention(const Layer& layer);
  virtual FeedForward feed_forward(const Layer& layer);

  // These add the parts to the graph. A mixer or a feed-forward block takes the normalized rows,
  // and returns the branch to add to the residual.
  virtual ValueId add_embedding(const Weight& table);
  virtual ValueId add_layer(const Layer& layer, ValueId hidden);
  virtual ValueId add_mixer(const Layer& layer, ValueId normed);
  virtual ValueId add_feed_forward(const Layer& layer, ValueId normed);
  virtual ValueId add_head(const Weight& head, ValueId normed);

  // `x` through the norm `module`, which is as wide as the hidden state.
  ValueId add_norm(const std::string& module, ValueId x);

  const DecoderSpec& spec() const { return spec_; }
  Checkpoint& checkpoint() { return checkpoint_; }
  const Config& config() const { return checkpoint_.config(); }
  GraphBuilder& graph() { return graph_; }

 private:
  std::vector<Linear> projections(const Layer& layer, const std::vector<std::string>& modules,
                                  std::span<const int> outputs, bool bias);

  DecoderSpec spec_;
  Checkpoint& checkpoint_;
  GraphBuilder graph_;
};

// For a family that overrides nothing.
Network build_decoder(const DecoderSpec& spec, Checkpoint& checkpoint);

}  // namespace nybble::models
