#include "checkpoint/gguf/projector.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/computed_rows.h"
#include "checkpoint/gguf/blocks.h"
#include "checkpoint/tensor_rows.h"

namespace nybble::gguf {
namespace {

using Json = nlohmann::json;
using Names = std::vector<std::pair<std::string, std::string>>;  // prefixes: GGUF's, then ours

// Converters have written wrong layer counts and widths, so sizes come from the tensors.
class Reader {
 public:
  explicit Reader(const File& file) : file_(file), stored_(file.tensors) {
    while (has(fmt::format("v.blk.{}.ln1.weight", layers_))) ++layers_;
    width_ = extent("v.patch_embd.weight", 0);
    patch_ = extent("v.patch_embd.weight", 3);
    // Older converters named the two feed-forward matrices the wrong way round.
    if (extent("v.blk.0.ffn_up.weight", 1) != width_) std::swap(up_, down_);
    preprocessor_ = {{"image_mean", metadata().numbers("clip.vision.image_mean")},
                     {"image_std", metadata().numbers("clip.vision.image_std")}};
  }

  Projector llava() && {
    if (metadata().has("clip.vision.image_grid_pinpoints") || has("mm.3.weight")) {
      fail(ErrorKind::unsupported, "{} is a later LLaVA's tower, and Nybble has LLaVA 1.5",
           metadata().source());
    }
    // The file has only the layers that count.
    settings_ = {{"model_type", "llava"},
                 {"mm_vision_tower", ""},
                 {"mm_projector_type", "mlp2x_gelu"},
                 {"mm_vision_select_layer", metadata().has("clip.vision.feature_layer")
                                                ? metadata().integers("clip.vision.feature_layer")
                                                : std::vector{-1}},
                 {"image_aspect_ratio", "pad"}};
    read_patch_transformer("model.vision_tower.", uses_gelu() ? "gelu" : "quick_gelu");
    names_.emplace_back("mm.", "model.mm_projector.");
    return finish(extent("mm.2.weight", 0));
  }

  Projector smolvlm() && {
    settings_ = {
        {"model_type", "idefics3"},
        {"scale_factor", metadata().integer("clip.vision.projector.scale_factor").value_or(2)}};
    read_patch_transformer("model.vision_model.", "gelu_pytorch_tanh");
    if (const auto side = metadata().integer("clip.vision.preproc_image_size")) {
      preprocessor_["size"]["longest_edge"] = *side;
    }
    names_.emplace_back("mm.model.fc.", "model.connector.modality_projection.proj.");
    return finish(extent("mm.model.fc.weight", 0));
  }

  Projector minicpmv() && {
    constexpr std::string_view kVersion = "clip.minicpmv_version";
    if (const int version = metadata().integer(kVersion).value_or(2); version != 3) {
      metadata().reject(kVersion, fmt::format("is {}, but Nybble has 3: MiniCPM-V 2.6", version),
                        ErrorKind::unsupported);
    }
    settings_ = {{"model_type", "minicpmv"},
                 {"drop_vision_last_layer", false},
                 {"query_num", extent("resampler.query", 0)}};
    read_patch_transformer("vpm.", "gelu_pytorch_tanh");
    preprocessor_ = {{"norm_mean", preprocessor_["image_mean"]},
                     {"norm_std", preprocessor_["image_std"]}};
    const int width = extent("resampler.proj.weight", 0);
    fuse("resampler.attn.", "resampler.attn.in_proj_");
    names_.emplace_back("resampler.kv.", "resampler.kv_proj.");
    names_.emplace_back("resampler.attn.out.", "resampler.attn.out_proj.");
    return finish(width);
  }

  Projector qwen(bool windows) && {
    const int inner = extent("v.blk.0." + up_ + "weight", 0);
    Json vision = {{"depth", layers_}, {"num_heads", heads()}, {"patch_size", patch_}};
    if (windows) {
      constexpr std::string_view kPattern = "clip.vision.n_wa_pattern";
      const int period = metadata().required(kPattern, metadata().integer(kPattern, {1, 4096}));
      Json& unwindowed = vision["fullatt_block_indexes"] = Json::array();
      for (int layer = period - 1; layer < layers_; layer += period) unwindowed.push_back(layer);
      vision["window_size"] = metadata().integer("clip.vision.window_size").value_or(112);
      vision["hidden_size"] = width_;
      vision["intermediate_size"] = inner;
    } else {
      vision["embed_dim"] = width_;
      vision["mlp_ratio"] = static_cast<double>(inner) / width_;
    }
    settings_ = {{"model_type", windows ? "qwen2_5_vl" : "qwen2_vl"}, {"vision_config", vision}};
    preprocessor_["min_pixels"] = metadata().integer("clip.vision.image_min_pixels").value_or(3136);
    preprocessor_["max_pixels"] =
        metadata().integer("clip.vision.image_max_pixels").value_or(12845056);

    // The kernel's two frames see the same picture.
    std::vector<float> kernel = take_floats("v.patch_embd.weight");
    const std::vector<float> second = take_floats("v.patch_embd.weight.1");
    if (second.size() != kernel.size())
      metadata().reject("v.patch_embd.weight.1", "has another size");
    std::ranges::transform(kernel, second, kernel.begin(), std::plus());
    tensors_["model.visual.patch_embed.proj.weight.still"] = tensor_of(owned_rows(kernel, width_));

    for (int layer = 0; layer < layers_; ++layer) {
      const std::string to = fmt::format("model.visual.blocks.{}.", layer);
      fuse(fmt::format("v.blk.{}.attn_", layer), to + "attn.qkv.");
      name_layer(layer, to,
                 {{"ln1.", "norm1."},
                  {"ln2.", "norm2."},
                  {"attn_out.", "attn.proj."},
                  {"ffn_gate.", "mlp.gate_proj."},
                  {up_, windows ? "mlp.up_proj." : "mlp.fc1."},
                  {down_, windows ? "mlp.down_proj." : "mlp.fc2."}});
    }
    names_.emplace_back("v.post_ln.", "model.visual.merger.ln_q.");
    names_.emplace_back("mm.", "model.visual.merger.mlp.");
    stored_.erase("v.position_embd.weight");  // a dummy, in the first converter's files
    return finish(extent("mm.2.weight", 0));
  }

 private:
  const Config& metadata() const { return file_.metadata; }
  bool has(const std::string& name) const { return file_.tensors.contains(name); }
  bool uses_gelu() const { return metadata().flag("clip.use_gelu").value_or(false); }

  int heads() const {
    constexpr std::string_view kKey = "clip.vision.attention.head_count";
    return metadata().required(kKey, metadata().integer(kKey));
  }

  const StoredTensor& tensor(const std::string& name) const {
    if (!has(name)) fail(ErrorKind::bad_file, "{} has no tensor {}", metadata().source(), name);
    return file_.tensors.find(name)->second;
  }

  int extent(const std::string& name, std::size_t axis) const {
    const std::vector<std::size_t>& shape = tensor(name).shape;
    if (axis >= shape.size() || shape[axis] == 0 || shape[axis] > 1 << 24) {
      fail(ErrorKind::bad_file, "{}: tensor {} has a wrong shape", metadata().source(), name);
    }
    return static_cast<int>(shape[axis]);
  }

  std::vector<float> take_floats(const std::string& name) {
    const Tensor found = to_tensor(tensor(name), name);
    stored_.erase(name);
    const std::size_t size = element_count(found.shape, name);
    if (size > 1 << 24) fail(ErrorKind::bad_file, "{}: {} is too large", metadata().source(), name);
    return Checkpoint(metadata(), {{name, found}}, metadata().source())
        .floats(name, {found.shape.begin(), found.shape.end()});
  }

  // The query's, key's and value's matrices become the parts of one, with one bias.
  void fuse(const std::string& from, const std::string& to) {
    std::vector<float> biases;
    for (int part = 0; part < 3; ++part) {
      const std::string module = from + "qkv"[part];
      names_.emplace_back(module + ".weight", fmt::format("{}weight.{}", to, part));
      const std::vector<float> bias = take_floats(module + ".bias");
      biases.insert(biases.end(), bias.begin(), bias.end());
    }
    tensors_[to + "bias"] = {.shape = {biases.size()}, .source = owned_rows(biases, 1)};
  }

  void name_layer(int layer, const std::string& to, const Names& modules) {
    for (const auto& [theirs, ours] : modules) {
      names_.emplace_back(fmt::format("v.blk.{}.{}", layer, theirs), to + ours);
    }
  }

  void read_patch_transformer(const std::string& to, const char* activation) {
    const auto side = static_cast<int>(std::sqrt(extent("v.position_embd.weight", 0)));
    int image_side = metadata().integer("clip.vision.image_size").value_or(0);
    if (image_side / patch_ != side) image_side = std::min(side, 4096) * std::min(patch_, 4096);
    settings_["vision_config"] = {
        {"hidden_size", width_},
        {"intermediate_size", extent("v.blk.0." + up_ + "weight", 0)},
        {"num_hidden_layers", layers_},
        {"num_attention_heads", heads()},
        {"image_size", image_side},
        {"patch_size", patch_},
        {"layer_norm_eps",
         metadata().number("clip.vision.attention.layer_norm_epsilon").value_or(1e-6)},
        {"hidden_act", activation}};
    names_ = {{"v.class_embd", to + "embeddings.class_embedding"},
              {"v.patch_embd.", to + "embeddings.patch_embedding."},
              {"v.position_embd.", to + "embeddings.position_embedding."},
              {"v.pre_ln.", to + "pre_layrnorm."},
              {"v.post_ln.", to + "post_layernorm."}};
    for (int layer = 0; layer < layers_; ++layer) {
      name_layer(layer, fmt::format("{}encoder.layers.{}.", to, layer),
                 {{"ln1.", "layer_norm1."},
                  {"ln2.", "layer_norm2."},
                  {"attn_q.", "self_attn.q_proj."},
                  {"attn_k.", "self_attn.k_proj."},
                  {"attn_v.", "self_attn.v_proj."},
                  {"attn_out.", "self_attn.out_proj."},
                  {up_, "mlp.fc1."},
                  {down_, "mlp.fc2."}});
    }
  }

  // A tensor that no rule names keeps its name, so that the family complains of it.
  Projector finish(int text_width) {
    for (const auto& [name, stored] : stored_) {
      std::string ours = name;
      const auto rule = std::ranges::find_if(
          names_, [&ours](const auto& pair) { return ours.starts_with(pair.first); });
      if (rule != names_.end()) ours.replace(0, rule->first.size(), rule->second);
      tensors_.emplace(std::move(ours), to_tensor(stored, name));
    }
    return {.settings = Config::of(settings_, metadata().source()),
            .preprocessor = Config::of(preprocessor_, metadata().source()),
            .tensors = std::move(tensors_),
            .width = text_width};
  }

  const File& file_;
  decltype(File::tensors) stored_;  // those that are still to be named
  int layers_ = 0;
  int width_ = 0;
  int patch_ = 0;
  std::string up_ = "ffn_up.";
  std::string down_ = "ffn_down.";
  Names names_;
  Json settings_;
  Json preprocessor_;
  Tensors tensors_;
};

}  // namespace

bool takes_projector(std::string_view model_type) {
  return model_type == "llama" || model_type == "mistral" || model_type == "qwen2";
}

Projector read_projector(const File& file) {
  const Config& metadata = file.metadata;
  if (metadata.text("general.architecture") != "clip") {
    fail(ErrorKind::invalid_argument, "{} holds no vision tower; name the model's mmproj file",
         metadata.source());
  }
  const char* key = metadata.has("clip.vision.projector_type") ? "clip.vision.projector_type"
                                                               : "clip.projector_type";
  const std::string type = metadata.text(key).value_or("mlp");
  if (type == "mlp") return Reader(file).llava();
  if (type == "idefics3") return Reader(file).smolvlm();
  if (type == "resampler") return Reader(file).minicpmv();
  if (type == "qwen2vl_merger") return Reader(file).qwen(/*windows=*/false);
  if (type == "qwen2.5vl_merger") return Reader(file).qwen(/*windows=*/true);
  metadata.reject(key,
                  fmt::format("is \"{}\", but Nybble has only mlp, idefics3, resampler, "
                              "qwen2vl_merger and qwen2.5vl_merger",
                              type),
                  ErrorKind::unsupported);
}

}  // namespace nybble::gguf
