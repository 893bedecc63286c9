#include "models/vision/parts.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "models/registry.h"
#include "models/settings.h"

namespace nybble::models {
namespace {

// One number stands for all three channels.
void read_channels(const Config& config, std::string_view key, Range<double> range,
                   std::array<float, 3>& channels) {
  const std::vector<double> values = config.numbers(key, range);
  if (values.empty()) return;
  if (values.size() != 1 && values.size() != 3) config.reject(key, "must have 1 or 3 numbers");
  for (std::size_t i = 0; i < 3; ++i) channels[i] = static_cast<float>(values[i % values.size()]);
}

}  // namespace

std::string find_prefix(const Checkpoint& checkpoint, std::initializer_list<const char*> prefixes,
                        const std::string& tensor) {
  const auto* found = std::ranges::find_if(
      prefixes, [&](const char* prefix) { return checkpoint.has(prefix + tensor); });
  return found == prefixes.end() ? *prefixes.begin() : *found;
}

Checkpoint text_part(const Checkpoint& checkpoint) {
  Config config = checkpoint.config();
  if (config.has("text_config")) {
    nlohmann::json text = config.section("text_config").object();
    if (config.flag("tie_word_embeddings").value_or(false)) text["tie_word_embeddings"] = true;
    text.emplace("model_type", "llama");
    config = Config::of(std::move(text), "text_config in " + config.source());
  }
  const std::string body = find_prefix(checkpoint,
                                       {"model.", "language_model.model.", "model.language_model.",
                                        "model.text_model.", "llm.model."},
                                       "norm.weight");
  const std::string head =
      find_prefix(checkpoint, {"", "language_model.", "llm."}, "lm_head.weight");
  return checkpoint.view(config, {{"model.", body}, {"lm_head.", head + "lm_head."}});
}

Network build_text_part(Checkpoint& checkpoint) {
  Checkpoint text = text_part(checkpoint);
  const Family& family = find_family(text.config());
  if (family.tower != nullptr) checkpoint.config().reject("text_config", "must be a text model's");
  return family.build(text);
}

void read_pixel_settings(const Config& preprocessor, Tower& tower, std::string_view mean_key,
                         std::string_view deviation_key) {
  if (!preprocessor.flag("do_resize").value_or(true)) {
    preprocessor.reject("do_resize", "is false, but Nybble always resizes", ErrorKind::unsupported);
  }
  if (const std::optional<int> filter = preprocessor.integer("resample")) {
    if (*filter < 1 || *filter > 3) {
      preprocessor.reject(
          "resample",
          fmt::format("is {}, but Nybble has 1 (Lanczos), 2 (bilinear) and 3 (bicubic)", *filter),
          ErrorKind::unsupported);
    }
    tower.filter = static_cast<media::Filter>(*filter);
  }
  media::Normalization& normalization = tower.normalization;
  normalization.scale = preprocessor.flag("do_rescale").value_or(true)
                            ? preprocessor.number("rescale_factor", {0, 1}).value_or(1.0 / 255)
                            : 1;
  read_channels(preprocessor, mean_key, {-255, 255}, normalization.mean);
  read_channels(preprocessor, deviation_key, {1e-6, 255}, normalization.deviation);
  if (!preprocessor.flag("do_normalize").value_or(true)) {
    normalization = {.scale = normalization.scale};
  }
}

void check_least_tokens(const TowerOptions& options, int least) {
  if (options.most_tokens >= least) return;
  fail(ErrorKind::invalid_argument,
       "image_tokens allows an image {} tokens, but this model needs at least {}",
       options.most_tokens, least);
}

void check_square_tile(media::Size tile, int side) {
  if (tile == media::Size{side, side}) return;
  fail(ErrorKind::invalid_argument, "the pixels are {} x {}, but this model takes {} x {}",
       tile.width, tile.height, side, side);
}

MutualAttention read_heads(const Config& config, std::string_view key, int fallback, int width) {
  const int heads = config.integer(key, kHeadCount).value_or(fallback);
  if (width % heads != 0) {
    config.reject(key, fmt::format("is {}, which does not divide the width, {}", heads, width));
  }
  const int size = width / heads;
  return {.heads = heads, .head_size = size, .scale = static_cast<float>(1 / std::sqrt(size))};
}

ValueId add_vision_layer(GraphBuilder& graph, ValueId hidden, VisionLayer layer) {
  const ValueId normed = graph.add(std::move(layer.attention_norm), {hidden});
  ValueId query = graph.add(std::move(layer.query_key_value[0]), {normed});
  ValueId key = graph.add(std::move(layer.query_key_value[1]), {normed});
  const ValueId value = graph.add(std::move(layer.query_key_value[2]), {normed});
  if (layer.rotary) {
    const Rotate rotate{.head_size = layer.attention.head_size, .rotary = *layer.rotary};
    query = graph.add(rotate, {query});
    key = graph.add(rotate, {key});
  }
  const ValueId attended = graph.add(layer.attention, {query, key, value});
  hidden = add_residual(graph, hidden, graph.add(std::move(layer.output), {attended}));
  return add_feed_forward(graph, hidden, std::move(layer.feed_forward_norm),
                          std::move(layer.feed_forward));
}

PatchTransformer PatchTransformer::read(const Config& config) const {
  PatchTransformer spec{
      .width = config.integer("hidden_size", kWidth).value_or(width),
      .inner = config.integer("intermediate_size", kWidth).value_or(inner),
      .layers = config.integer("num_hidden_layers", kLayerCount).value_or(layers),
      .image_side = config.integer("image_size", kTileSide).value_or(image_side),
      .patch = config.integer("patch_size", kPatchSide).value_or(patch),
      .epsilon = static_cast<float>(config.number("layer_norm_eps", kEpsilon).value_or(epsilon)),
      .activation = read_activation(config, "hidden_act", activation)};
  spec.heads = read_heads(config, "num_attention_heads", heads, spec.width).heads;
  if (spec.patch > spec.image_side) config.reject("patch_size", "is larger than image_size");
  return spec;
}

ValueId PatchTransformer::add_embedding(GraphBuilder& graph, Checkpoint& part, bool bias) const {
  part.ignore_prefix("embeddings.position_ids");
  // Rounding would blur the pixels themselves, and the matrix is small.
  Linear embedding{.weight = part.flattened_matrix("embeddings.patch_embedding.weight",
                                                   {width, 3, patch, patch}),
                   .keeps_floats = true};
  if (bias) embedding.bias = part.vector("embeddings.patch_embedding.bias", width);
  const ValueId added = graph.add(Input{.first = patch_values(), .width = width});
  const ValueId pixels = graph.add(Input{.width = patch_values()});
  return graph.add(Add{}, {added, graph.add(std::move(embedding), {pixels})});
}

ValueId PatchTransformer::add_layers(GraphBuilder& graph, Checkpoint& part, ValueId hidden,
                                     int used) const {
  const MutualAttention attention = read_heads(part.config(), "num_attention_heads", heads, width);
  for (int index = 0; index < layers; ++index) {
    const std::string prefix = fmt::format("encoder.layers.{}.", index);
    if (index >= used) {
      part.ignore_prefix(prefix);
      continue;
    }
    const auto linear = [&](const char* module, int outputs, int inputs) {
      return read_linear(part, prefix + module, outputs, inputs, /*bias=*/true);
    };
    hidden = add_vision_layer(graph, hidden,
                              {.attention_norm = norm(part, prefix + "layer_norm1"),
                               .query_key_value = {linear("self_attn.q_proj", width, width),
                                                   linear("self_attn.k_proj", width, width),
                                                   linear("self_attn.v_proj", width, width)},
                               .attention = attention,
                               .output = linear("self_attn.out_proj", width, width),
                               .feed_forward_norm = norm(part, prefix + "layer_norm2"),
                               .feed_forward = {.up = linear("mlp.fc1", inner, width),
                                                .activation = activation,
                                                .down = linear("mlp.fc2", width, inner)}});
  }
  return hidden;
}

Norm PatchTransformer::norm(Checkpoint& part, const std::string& module) const {
  return read_norm(part, module, NormKind::layer, epsilon, width);
}

void PatchTransformer::add_siglip(Tower& tower, Checkpoint& part, int used_layers,
                                  int most_patches) const {
  tower.positions = part.matrix("embeddings.position_embedding.weight",
                                patches_per_side() * patches_per_side(), width);
  GraphBuilder graph;
  const ValueId embedded = add_embedding(graph, part, /*bias=*/true);
  const ValueId hidden = pick_rows(graph, add_layers(graph, part, embedded, used_layers));
  graph.add(norm(part, "post_layernorm"), {hidden});
  tower.stages.push_back({std::move(graph).finish(), most_patches, most_patches});
}

void PatchTransformer::add_input(std::vector<float>& inputs, const media::Planes& tile, int column,
                                 int row, const Weight& table, int position) const {
  inputs.resize(inputs.size() + input_width());
  const std::span<float> input = std::span(inputs).last(input_width());
  tile.copy_patch(column, row, patch, input.data());
  table.read_source_row(position, input.last(width));
}

}  // namespace nybble::models
