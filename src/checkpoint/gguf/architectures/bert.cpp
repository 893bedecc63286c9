#include <array>
#include <string>

#include "checkpoint/gguf/architectures/architectures.h"
#include "checkpoint/gguf/decoder.h"

namespace nybble::gguf {
namespace {

// A BERT's classifier follows its pooler, which the converter drops, while a RoBERTa's has both
// layers. llama.cpp scores the first kind without the pooler; Nybble refuses it.
void translate_classifier(Translation& model) {
  if (!model.has("cls") && !model.has("cls.output")) return;
  if (!model.has("cls") || !model.has("cls.output")) {
    model.file.metadata.reject("general.architecture",
                               "is bert, and the file has only one of its classifier's two layers, "
                               "so the scores would be wrong; use the original model",
                               ErrorKind::unsupported);
  }
  model.rename({{"cls", "pooler.dense"}, {"cls.output", "classifier"}});
  model.config["architectures"] = nlohmann::json::array({"BertForSequenceClassification"});
  if (const auto scores = model.tensors.find("classifier.weight"); scores != model.tensors.end()) {
    model.config["num_labels"] = scores->second.source->rows();
    model.make_matrix("classifier.weight");
  }
}

}  // namespace

// The RoBERTas too: the converter cuts off the positions that they skip, and that leaves a BERT.
void bert(Translation& model) {
  model.make_matrix("token_types.weight");
  const auto types = model.tensors.find("token_types.weight");
  model.config.update({
      {"vocab_size", model.vocabulary()},
      {"hidden_size", model.width()},
      {"intermediate_size", model.size("feed_forward_length")},
      {"num_hidden_layers", model.layers()},
      {"num_attention_heads", model.heads()},
      {"max_position_embeddings", model.size("context_length")},
      {"type_vocab_size", types == model.tensors.end() ? 1 : types->second.source->rows()},
      {"layer_norm_eps", model.required_number("attention.layer_norm_epsilon")},
  });
  constexpr std::array kPoolings = {"", "mean", "cls", "lasttoken", ""};  // the last is for scores
  const std::string pooling =
      kPoolings.at(model.file.metadata.integer(model.key("pooling_type"), {0, 4}).value_or(0));
  if (!pooling.empty()) model.config["gguf_pooling"] = pooling;

  translate_classifier(model);
  split_qkv(model);
  model.rename({{"token_embd", "embeddings.word_embeddings"},
                {"position_embd", "embeddings.position_embeddings"},
                {"token_types", "embeddings.token_type_embeddings"},
                {"token_embd_norm", "embeddings.LayerNorm"},
                {"blk.#.attn_q", "encoder.layer.#.attention.self.query"},
                {"blk.#.attn_k", "encoder.layer.#.attention.self.key"},
                {"blk.#.attn_v", "encoder.layer.#.attention.self.value"},
                {"blk.#.attn_output", "encoder.layer.#.attention.output.dense"},
                {"blk.#.attn_output_norm", "encoder.layer.#.attention.output.LayerNorm"},
                {"blk.#.ffn_up", "encoder.layer.#.intermediate.dense"},
                {"blk.#.ffn_down", "encoder.layer.#.output.dense"},
                {"blk.#.layer_output_norm", "encoder.layer.#.output.LayerNorm"}});
}

}  // namespace nybble::gguf
