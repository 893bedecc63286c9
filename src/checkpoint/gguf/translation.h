#pragma once

#include <array>
#include <functional>
#include <initializer_list>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/gguf/container.h"
#include "checkpoint/tensor.h"

namespace nybble::gguf {

// A module is a tensor's name without ".weight" or ".bias". In a pattern, # stands for a number.
struct Renaming {
  std::string_view from;
  // Each # takes the next number of `from`. A * takes the ending, such as ".weight".
  std::string_view to;
};

inline constexpr auto kLlamaModules = std::to_array<Renaming>({
    {"token_embd", "model.embed_tokens"},
    {"output_norm", "model.norm"},
    {"output", "lm_head"},
    {"blk.#.attn_norm", "model.layers.#.input_layernorm"},
    {"blk.#.attn_q", "model.layers.#.self_attn.q_proj"},
    {"blk.#.attn_k", "model.layers.#.self_attn.k_proj"},
    {"blk.#.attn_v", "model.layers.#.self_attn.v_proj"},
    {"blk.#.attn_q_norm", "model.layers.#.self_attn.q_norm"},
    {"blk.#.attn_k_norm", "model.layers.#.self_attn.k_norm"},
    {"blk.#.attn_output", "model.layers.#.self_attn.o_proj"},
    {"blk.#.ffn_norm", "model.layers.#.post_attention_layernorm"},
    {"blk.#.ffn_gate", "model.layers.#.mlp.gate_proj"},
    {"blk.#.ffn_up", "model.layers.#.mlp.up_proj"},
    {"blk.#.ffn_down", "model.layers.#.mlp.down_proj"},
    {"blk.#.ffn_gate_inp", "model.layers.#.mlp.gate"},
    {"blk.#.ffn_gate.#", "model.layers.#.mlp.experts.#.gate_proj"},
    {"blk.#.ffn_up.#", "model.layers.#.mlp.experts.#.up_proj"},
    {"blk.#.ffn_down.#", "model.layers.#.mlp.experts.#.down_proj"},
});

// Converts a GGUF model, step by step, to Hugging Face's settings, names and conventions. A step on
// a matrix is exact and reads no data. A step skips tensors that the file lacks, and a tensor that
// no step renames keeps its name. The family reports both cases later.
class Translation {
 public:
  Translation(const File& file, std::string architecture);

  // Keys are those below the architecture's name. Sizes are positive.
  std::string key(std::string_view name) const;
  int size(std::string_view name) const;
  std::optional<int> optional_size(std::string_view name) const;
  std::optional<int> count(std::string_view name) const;  // may be 0
  std::optional<double> number(std::string_view name) const;
  double required_number(std::string_view name) const;

  int layers() const;  // without those that only draft further tokens
  int width() const { return size("embedding_length"); }
  int heads() const { return size("attention.head_count"); }
  int kv_heads() const { return optional_size("attention.head_count_kv").value_or(heads()); }
  int head_size() const;
  int vocabulary() const;

  // Whether any tensor is left whose whole name fits the pattern.
  bool has(std::string_view pattern) const;

  // Removes a vector and gives its values; empty if there is none.
  std::vector<float> take_vector(const std::string& name);

  void rename(std::span<const Renaming> modules);
  void rename(std::initializer_list<Renaming> modules) { rename(std::span(modules)); }

  // The functions below change the weight and the bias of each module that fits the pattern. The
  // pattern's first number is the layer. A vector's elements count as rows.
  struct Part {
    std::string_view module;
    int rows;
  };
  void split_rows(std::string_view pattern, std::initializer_list<Part> parts);
  // Row i becomes what row order[i] was.
  void reorder_rows(std::string_view pattern, const std::vector<int>& order);
  // Makes one module of each matrix in a stack; `to` has a second number for it.
  void unstack(std::string_view pattern, std::string_view to);

  // For a matrix of one row, which a file may keep as a vector.
  void make_matrix(std::string_view pattern);

  // Changes each value of the vectors whose full names end with `ending`.
  void change_values(std::string_view ending, const std::function<float(float)>& change);

  const File& file;
  nlohmann::json config;
  Tensors tensors;  // each has a source

 private:
  std::string architecture_;
};

}  // namespace nybble::gguf
