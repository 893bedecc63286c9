#include "checkpoint/gguf/decoder.h"

#include <cmath>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"

namespace nybble::gguf {
namespace {

using nlohmann::json;

// One divisor for each pair's frequency, up to the original length and beyond it. That is Hugging
// Face's longrope, which so holds Llama 3's scaling too: the file keeps only its divisors.
json divided_frequencies(std::vector<float> up_to, std::vector<float> beyond, double factor) {
  for (std::vector<float>* divisors : {&up_to, &beyond}) {
    for (float& divisor : *divisors) divisor *= static_cast<float>(factor);
  }
  return {{"rope_type", "longrope"}, {"short_factor", up_to}, {"long_factor", beyond}};
}

json yarn(const Translation& model, double factor, double magnitude) {
  json scaling{{"rope_type", "yarn"}, {"factor", factor}};
  for (const std::string name : {"beta_fast", "beta_slow"}) {
    if (const auto value = model.number("rope.scaling.yarn_" + name)) scaling[name] = *value;
  }
  if (const auto truncate = model.file.metadata.flag(model.key("rope.scaling.yarn_truncate"))) {
    scaling["truncate"] = *truncate;
  }
  const auto grown = [&](double rate) {
    return factor > 1 ? 1 + 0.1 * rate * std::log(factor) : 1;
  };
  const double usual =
      grown(1) / grown(model.number("rope.scaling.yarn_log_multiplier").value_or(0));
  scaling["attention_factor"] =
      magnitude * model.number("rope.scaling.yarn_attn_factor").value_or(usual);
  return scaling;
}

// Null for plain frequencies.
json rope_scaling(Translation& model, int pairs) {
  const Config& metadata = model.file.metadata;
  const std::string kind_key = model.key("rope.scaling.type");
  const std::string kind = metadata.text(kind_key).value_or("linear");
  if (kind != "none" && kind != "linear" && kind != "yarn" && kind != "longrope") {
    metadata.reject(kind_key, "is not none, linear, yarn or longrope", ErrorKind::unsupported);
  }
  double factor =
      model.number("rope.scaling.factor").value_or(model.number("rope.scale_linear").value_or(0));
  if (factor == 0 || kind == "none") factor = 1;
  const double magnitude = model.number("rope.scaling.attn_factor").value_or(1);
  int original = model.optional_size("rope.scaling.original_context_length")
                     .value_or(model.size("context_length"));

  json scaling;
  if (kind == "yarn") {
    scaling = yarn(model, factor, magnitude);
  } else if (model.has("rope_factors_short")) {
    scaling = divided_frequencies(model.take_vector("rope_factors_short.weight"),
                                  model.take_vector("rope_factors_long.weight"), factor);
  } else if (model.has("rope_freqs") || magnitude != 1) {
    std::vector<float> divisors = model.take_vector("rope_freqs.weight");
    if (divisors.empty()) divisors.assign(pairs, 1);
    scaling = divided_frequencies(divisors, divisors, factor);
    original = model.size("context_length");  // a switch between the two would end prefix reuse
  } else {
    return factor == 1 ? json() : json{{"rope_type", "linear"}, {"factor", factor}};
  }
  scaling.emplace("attention_factor", magnitude);
  scaling.emplace("factor", static_cast<double>(model.size("context_length")) / original);
  scaling["original_max_position_embeddings"] = original;
  model.config["original_max_position_embeddings"] = original;
  return scaling;
}

void translate_rotation(Translation& model) {
  const int head = model.head_size();
  const int turned = turned_columns(model);
  if (turned != head) {
    const double share = static_cast<double>(turned) / head;
    // Readers round the product down.
    model.config["partial_rotary_factor"] =
        share * head < turned ? std::nextafter(share, 1) : share;
  }
  // Converters leave the base out where config.json did, and so the family's default applies.
  if (const auto base = model.number("rope.freq_base")) model.config["rope_theta"] = *base;
  if (json scaling = rope_scaling(model, turned / 2); !scaling.is_null()) {
    model.config["rope_scaling"] = std::move(scaling);
  }
}

std::vector<int> halves_from_pairs(int heads, int head_size) {
  std::vector<int> order;
  for (int head = 0; head < heads; ++head) {
    for (const int half : {0, 1}) {
      for (int column = half; column < head_size; column += 2) {
        order.push_back(head * head_size + column);
      }
    }
  }
  return order;
}

}  // namespace

int turned_columns(const Translation& model) {
  const int head = model.head_size();
  return model.file.metadata.integer(model.key("rope.dimension_count"), {2, head}).value_or(head);
}

void translate_decoder_settings(Translation& model, std::optional<double> usual_epsilon) {
  const std::string causal = model.key("attention.causal");
  if (!model.file.metadata.flag(causal).value_or(true)) {
    model.file.metadata.reject(causal, "is false, but this family attends only to earlier tokens",
                               ErrorKind::unsupported);
  }
  // Some converters give Qwen's under the key of a layer norm.
  const std::string_view rms = "attention.layer_norm_rms_epsilon";
  const std::string_view plain = "attention.layer_norm_epsilon";
  const std::string_view epsilon = !model.number(rms) && model.number(plain) ? plain : rms;
  model.config.update({
      {"vocab_size", model.vocabulary()},
      {"hidden_size", model.width()},
      {"num_hidden_layers", model.layers()},
      {"num_attention_heads", model.heads()},
      {"num_key_value_heads", model.kv_heads()},
      {"head_dim", model.head_size()},
      {"max_position_embeddings", model.size("context_length")},
      {"rms_norm_eps",
       usual_epsilon && !model.number(epsilon) ? *usual_epsilon : model.required_number(epsilon)},
      {"tie_word_embeddings", !model.has("output")},
  });
  // Some mixtures of experts have no dense block.
  if (const auto inner = model.optional_size("feed_forward_length")) {
    model.config["intermediate_size"] = *inner;
  }
  translate_rotation(model);
}

void split_qkv(Translation& model, int queries) {
  const int head = model.head_size();
  const int keys = model.kv_heads() * head;
  model.split_rows("blk.#.attn_qkv", {{"blk.#.attn_q", queries * model.heads() * head},
                                      {"blk.#.attn_k", keys},
                                      {"blk.#.attn_v", keys}});
}

void translate_as_llama(Translation& model) {
  translate_decoder_settings(model);
  split_qkv(model);
  model.config["attention_bias"] = model.has("blk.#.attn_q.bias");
  model.config["mlp_bias"] = model.has("blk.#.ffn_up.bias");
  model.reorder_rows("blk.#.attn_q", halves_from_pairs(model.heads(), model.head_size()));
  model.reorder_rows("blk.#.attn_k", halves_from_pairs(model.kv_heads(), model.head_size()));
}

void split_experts(Translation& model) {
  model.config["num_experts_per_tok"] = model.size("expert_used_count");
  model.unstack("blk.#.ffn_gate_exps", "blk.#.ffn_gate.#");
  model.unstack("blk.#.ffn_up_exps", "blk.#.ffn_up.#");
  model.unstack("blk.#.ffn_down_exps", "blk.#.ffn_down.#");
  if (!model.has("blk.#.ffn_gate_up_exps")) return;
  const int inner = model.size("expert_feed_forward_length");
  model.unstack("blk.#.ffn_gate_up_exps", "blk.#.ffn_gate_up.#");
  model.split_rows("blk.#.ffn_gate_up.#", {{"blk.#.ffn_gate.#", inner}, {"blk.#.ffn_up.#", inner}});
}

}  // namespace nybble::gguf
