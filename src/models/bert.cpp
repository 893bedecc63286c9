// BERT, RoBERTa and XLM-R: attention both ways, and a norm after each residual.
#include "models/bert.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "base/error.h"
#include "models/blocks.h"
#include "models/families.h"
#include "models/settings.h"

namespace nybble::models {
namespace {

struct Bert {
  explicit Bert(Checkpoint source) : checkpoint(std::move(source)) {
    if (config.text("position_embedding_type").value_or("absolute") != "absolute") {
      config.reject("position_embedding_type", "is not \"absolute\", the only kind that Nybble has",
                    ErrorKind::unsupported);
    }
    if (config.flag("is_decoder").value_or(false)) {
      config.reject("is_decoder", "is true, but Nybble runs this family only as an encoder",
                    ErrorKind::unsupported);
    }
    if (width % heads != 0) config.reject("num_attention_heads", "does not divide hidden_size");
  }

  ValueId linear(const std::string& module, int outputs, ValueId x) {
    return graph.add(read_linear(checkpoint, module, outputs, graph.width(x), true), {x});
  }

  // Checkpoints that came from TensorFlow keep its names.
  ValueId norm(const std::string& owner, ValueId x) {
    const std::string module = owner + ".LayerNorm";
    const bool old = checkpoint.has(module + ".gamma");
    return graph.add(Norm{NormKind::layer, epsilon,
                          checkpoint.vector(module + (old ? ".gamma" : ".weight"), width),
                          checkpoint.vector(module + (old ? ".beta" : ".bias"), width)},
                     {x});
  }

  // Past the last attention, only the picked rows go on.
  ValueId add_layers(ValueId hidden, bool windowed) {
    const int inner = config.integer("intermediate_size", kWidth).value_or(3072);
    const Activate activate{read_activation(config, "hidden_act", Activation::gelu_erf)};
    const int head_size = width / heads;
    const MutualAttention attention{heads, head_size, 1 / std::sqrt(static_cast<float>(head_size)),
                                    windowed};
    for (int layer = 0; layer < layers; ++layer) {
      const std::string name = fmt::format("encoder.layer.{}.", layer);
      const auto project = [&](const char* part) {
        return linear(name + "attention.self." + part, width, hidden);
      };
      const auto join = [&](const std::string& owner, ValueId x) {
        return norm(owner, graph.add(Add{}, {hidden, linear(owner + ".dense", width, x)}));
      };
      ValueId mixed = graph.add(attention, {project("query"), project("key"), project("value")});
      if (layer + 1 == layers) {
        mixed = graph.add(PickRows{}, {mixed});
        hidden = graph.add(PickRows{}, {hidden});
      }
      hidden = join(name + "attention.output", mixed);
      hidden = join(name + "output",
                    graph.add(activate, {linear(name + "intermediate.dense", inner, hidden)}));
    }
    return hidden;
  }

  Checkpoint checkpoint;
  const Config& config = checkpoint.config();
  int width = config.integer("hidden_size", kWidth).value_or(768);
  int layers = config.integer("num_hidden_layers", kLayerCount).value_or(12);
  int heads = config.integer("num_attention_heads", kHeadCount).value_or(12);
  float epsilon = static_cast<float>(config.number("layer_norm_eps", kEpsilon).value_or(1e-12));
  GraphBuilder graph;
};

struct Variant {
  std::string prefix;  // of the body's tensors in a model that has a head
  int first_position = 0;
  std::string hidden_module;  // the two layers of a classifier
  std::string score_module;
};

int count_labels(const Config& config) {
  const auto named = static_cast<int>(config.section("id2label").keys().size());
  return named > 0 ? named : config.integer("num_labels", kWidth).value_or(2);
}

Network build(Checkpoint& whole, const Variant& variant) {
  const Config& config = whole.config();
  const std::string prefix =
      whole.has(variant.prefix + "embeddings.word_embeddings.weight") ? variant.prefix : "";
  Bert bert(whole.view(config, {{"classifier.", "classifier."}, {"", prefix}}));
  GraphBuilder& graph = bert.graph;
  const auto table = [&](const std::string& name, int rows, Embed::Index index) {
    return graph.add(
        Embed{bert.checkpoint.matrix("embeddings." + name + "_embeddings.weight", rows, bert.width),
              index});
  };

  const int positions =
      config.integer("max_position_embeddings", {variant.first_position + 1, kTokenCount.high})
          .value_or(512);
  const int types = config.integer("type_vocab_size", {1, 1024}).value_or(2);
  EncoderTraits traits{
      .first_position = variant.first_position,
      .type_rows =
          bert.checkpoint.floats("embeddings.token_type_embeddings.weight", {types, bert.width}),
      .scores = std::ranges::any_of(config.texts("architectures"), [](const std::string& name) {
        return name.ends_with("ForSequenceClassification");
      })};
  const ValueId words =
      table("word", config.integer("vocab_size", kTokenCount).value_or(30522), Embed::Index::token);
  ValueId hidden = graph.add(Add{}, {words, graph.add(Input{0, bert.width})});
  hidden = graph.add(Add{}, {hidden, table("position", positions, Embed::Index::position)});
  hidden = bert.add_layers(bert.norm("embeddings", hidden), false);
  if (traits.scores) {
    hidden = graph.add(Activate{Activation::tanh},
                       {bert.linear(variant.hidden_module, bert.width, hidden)});
    bert.linear(variant.score_module, count_labels(config), hidden);
  }

  // The heads of other tasks, which an embedding does not pass through.
  for (const char* head : {"cls.", "lm_head.", "classifier.", "qa_outputs."})
    whole.ignore_prefix(head);
  bert.checkpoint.ignore_prefix("pooler.");
  whole.ignore("embeddings.position_ids");
  whole.ignore("embeddings.token_type_ids");
  return {.encoder = EncoderGraph{std::move(graph).finish(), std::move(traits)},
          .layers = bert.layers,
          .trained_context = positions - variant.first_position};
}

}  // namespace

Network bert(Checkpoint& checkpoint) {
  return build(checkpoint, {"bert.", 0, "pooler.dense", "classifier"});
}

// Positions start after the padding token's.
Network roberta(Checkpoint& checkpoint) {
  const int padding = checkpoint.config().integer("pad_token_id", {0, 1 << 20}).value_or(1);
  return build(checkpoint, {"roberta.", padding + 1, "classifier.dense", "classifier.out_proj"});
}

Graph bert_layers(Checkpoint& checkpoint) {
  Bert bert(checkpoint);
  bert.add_layers(bert.graph.add(Input{0, bert.width}), true);
  return std::move(bert.graph).finish();
}

}  // namespace nybble::models
