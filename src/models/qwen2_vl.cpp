#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "models/decoder.h"
#include "models/families.h"
#include "models/settings.h"
#include "models/vision/parts.h"

// Qwen2-VL and Qwen2.5-VL. The whole picture is one tile, whose patches turn by their row and
// column; squares of them are joined into tokens. Version 2.5 has RMS norms, gated feed-forward
// blocks, and in most layers attention within windows.
namespace nybble::models {
namespace {

class QwenTower final : public Tower {
 public:
  QwenTower(Checkpoint& checkpoint, const TowerOptions& options, bool windows) {
    const Config vision = checkpoint.config().section("vision_config");
    Checkpoint part = checkpoint.view(vision, {{"", "model.visual."}});
    width_ = vision.integer(windows ? "hidden_size" : "embed_dim", kWidth).value_or(1280);
    patch_ = vision.integer("patch_size", kPatchSide).value_or(14);
    merge_ = vision.integer("spatial_merge_size", kMergeSide).value_or(2);
    if (windows) {
      window_ = vision.integer("window_size", {step(), kTileSide.high}).value_or(112) / step();
      if (window_ == 0) vision.reject("window_size", "is missing, and the usual one is too small");
    }
    read_preparation(options);
    spatial = true;
    placeholder = "<|image_pad|>";
    placeholder_id = checkpoint.config().integer("image_token_id");

    const int most_patches = most_tokens * merge_ * merge_;
    stages.push_back({transformer(part), most_patches, most_patches});
    GraphBuilder graph;
    const int joined = width_ * merge_ * merge_;
    add_feed_forward_branch(
        graph, pick_rows(graph, graph.add(Input{.width = joined})),
        {.up = read_linear(part, "merger.mlp.0", joined, joined, true),
         .activation = Activation::gelu_erf,
         .down = read_linear(part, "merger.mlp.2", options.text_width, joined, true)});
    stages.push_back({std::move(graph).finish(), most_tokens, most_tokens});
  }

  media::Tiling tiling(media::Size picture) const override {
    const std::int64_t limit = std::int64_t{most_tokens} * step() * step();
    media::Tiling own = media::flexible_tile(picture, step(), least_pixels_, most_pixels_);
    if (own.tiles.front().resized.area() <= limit) return own;
    return media::largest_tile(picture, step(), limit);
  }

  std::vector<std::string> markers(const media::Tiling&, int) const override {
    return {"<|vision_start|>", "<|vision_end|>"};
  }

  media::Size token_grid(media::Size tile) const override {
    const media::Size grid{tile.width / step(), tile.height / step()};
    if (tile.width % step() != 0 || tile.height % step() != 0 || grid.area() > most_tokens) {
      fail(ErrorKind::invalid_argument,
           "the pixels are {} x {}, but this model takes squares of {}, and at most {} of them "
           "(see image_tokens)",
           tile.width, tile.height, step(), most_tokens);
    }
    return grid;
  }

  void encode(const media::Planes& tile, Executors executors,
              std::span<float> rows) const override {
    const auto [columns, lines] = token_grid(tile.size);
    const int side = window_ > 0 ? window_ : std::max(columns, lines);
    const int unit = merge_ * merge_;
    std::vector<int> order;  // of the tokens, window by window
    std::vector<Window> windows;
    for (int top = 0; top < lines; top += side) {
      for (int left = 0; left < columns; left += side) {
        const int first = static_cast<int>(order.size()) * unit;
        for (int y = top; y < std::min(top + side, lines); ++y) {
          for (int x = left; x < std::min(left + side, columns); ++x)
            order.push_back(y * columns + x);
        }
        const int count = static_cast<int>(order.size()) * unit - first;
        windows.push_back({first, count, first, count});
      }
    }

    const auto patch_values = static_cast<std::size_t>(stages[0].graph.input_width());
    std::vector<float> inputs(order.size() * unit * patch_values);
    std::vector<Coordinates> places;
    for (const int token : order) {
      for (int patch = 0; patch < unit; ++patch) {
        const int row = token / columns * merge_ + patch / merge_;
        const int column = token % columns * merge_ + patch % merge_;
        tile.copy_patch(column, row, patch_, &inputs[places.size() * patch_values]);
        places.push_back({row, column, 0});
      }
    }
    std::vector<float> features(places.size() * width_);
    run_stage(stages[0], *executors[0],
              {.values = inputs, .coordinates = places, .windows = windows}, features);
    std::vector<float> merged(rows.size());
    run_stage(stages[1], *executors[1], {.values = features}, merged);
    const std::size_t width = rows.size() / order.size();
    for (std::size_t index = 0; index < order.size(); ++index) {
      std::copy_n(&merged[index * width], width, &rows[order[index] * width]);
    }
  }

 private:
  int step() const { return patch_ * merge_; }

  void read_preparation(const TowerOptions& options) {
    const Config& preprocessor = options.preprocessor;
    normalization = kClipNormalization;
    read_pixel_settings(preprocessor, *this);
    preprocessor.integer("patch_size", {patch_, patch_});
    preprocessor.integer("merge_size", {merge_, merge_});
    const auto pixels = [&](std::string_view key, std::string_view edge, int fallback) {
      const Config size = preprocessor.section("size");
      return preprocessor.integer(key, {1}).value_or(
          size.integer(key, {1}).value_or(size.integer(edge, {1}).value_or(fallback)));
    };
    least_pixels_ = pixels("min_pixels", "shortest_edge", 56 * 56);
    most_pixels_ = std::max(pixels("max_pixels", "longest_edge", 28 * 28 * 1280), step() * step());
    most_tokens = options.most_tokens;
  }

  // A picture is a video of equal frames, so the kernel's frames are added up.
  Linear patch_embedding(Checkpoint& part) const {
    const int frames = part.config().integer("temporal_patch_size", kMergeSide).value_or(2);
    const int area = patch_ * patch_;
    const auto add_frames = [frames, area](std::span<const float> stored, std::span<float> sums) {
      std::ranges::fill(sums, 0.0F);
      for (int i = 0; i < 3 * frames * area; ++i) {
        sums[i / (frames * area) * area + i % area] += stored[i];
      }
    };
    return {.weight =
                part.derived_matrix("patch_embed.proj.weight", {width_, 3, frames, patch_, patch_},
                                    "still", 3 * area, add_frames),
            .keeps_floats = true};
  }

  FeedForward feed_forward(Checkpoint& part, const std::string& module) const {
    const Config& config = part.config();
    const auto linear = [&](const char* name, int outputs, int inputs) {
      return read_linear(part, module + name, outputs, inputs, /*bias=*/true);
    };
    if (window_ == 0) {
      const int inner = static_cast<int>(width_ * config.number("mlp_ratio", {1, 64}).value_or(4));
      return {.up = linear("fc1", inner, width_),
              .activation = read_activation(config, "hidden_act", Activation::gelu_quick),
              .down = linear("fc2", width_, inner)};
    }
    const int inner = config.integer("intermediate_size", kWidth).value_or(3420);
    return {.gate = linear("gate_proj", inner, width_),
            .up = linear("up_proj", inner, width_),
            .activation = read_activation(config, "hidden_act", Activation::silu),
            .down = linear("down_proj", width_, inner)};
  }

  Graph transformer(Checkpoint& part) const {
    const Config& config = part.config();
    MutualAttention attention = read_heads(config, "num_heads", 16, width_);
    if (attention.head_size % 4 != 0) config.reject("num_heads", "leaves heads that cannot turn");
    // Half of a head's pairs follow the row, and half the column.
    const int pairs = attention.head_size / 4;
    const Config turning = config.section("rope_parameters");
    const FixedFrequencies half =
        plain_frequencies(turning.number("rope_theta", {1}).value_or(10000), pairs);
    FixedFrequencies both = half;
    both.values.insert(both.values.end(), half.values.begin(), half.values.end());
    Rotary rotary{.frequencies = both, .axes = std::vector<std::uint8_t>(pairs, 0)};
    rotary.axes.resize(both.values.size(), 1);

    std::vector<int> unwindowed = {7, 15, 23, 31};
    if (config.has("fullatt_block_indexes")) unwindowed = config.integers("fullatt_block_indexes");
    const auto norm = [&](const std::string& module) {
      return read_norm(part, module, window_ > 0 ? NormKind::rms : NormKind::layer, 1e-6F, width_);
    };
    GraphBuilder graph;
    ValueId hidden =
        graph.add(patch_embedding(part), {graph.add(Input{.width = 3 * patch_ * patch_})});
    for (int layer = 0; layer < config.integer("depth", kLayerCount).value_or(32); ++layer) {
      const std::string prefix = fmt::format("blocks.{}.", layer);
      attention.windowed = window_ > 0 && std::ranges::count(unwindowed, layer) == 0;
      hidden = add_vision_layer(
          graph, hidden,
          {.attention_norm = norm(prefix + "norm1"),
           .query_key_value = read_linear_parts(part, prefix + "attn.qkv",
                                                std::array{width_, width_, width_}, width_, true),
           .rotary = rotary,
           .attention = attention,
           .output = read_linear(part, prefix + "attn.proj", width_, width_, true),
           .feed_forward_norm = norm(prefix + "norm2"),
           .feed_forward = feed_forward(part, prefix + "mlp.")});
    }
    graph.add(norm("merger.ln_q"), {pick_rows(graph, hidden)});
    return std::move(graph).finish();
  }

  int width_ = 0;
  int patch_ = 0;
  int merge_ = 0;
  int window_ = 0;  // its side in tokens; 0 in version 2
  int least_pixels_ = 0;
  int most_pixels_ = 0;
};

}  // namespace

Network qwen2_vl(Checkpoint& checkpoint) {
  Checkpoint text = text_part(checkpoint);
  DecoderSpec spec = read_decoder_spec(text.config(), {.vocabulary = 152064,
                                                       .hidden_size = 8192,
                                                       .intermediate_size = 29568,
                                                       .layers = 80,
                                                       .heads = 64,
                                                       .kv_heads = 8,
                                                       .max_positions = 32768,
                                                       .epsilon = 1e-5,
                                                       .rotary = {.base = 1e6},
                                                       .stop_token = 151645});
  spec.qkv_bias = true;
  spec.windows = read_qwen_windows(text.config(), spec.layers);
  return build_decoder(spec, text);
}

std::unique_ptr<Tower> qwen2_vl_tower(Checkpoint& checkpoint, const TowerOptions& options) {
  return std::make_unique<QwenTower>(checkpoint, options, /*windows=*/false);
}

std::unique_ptr<Tower> qwen2_5_vl_tower(Checkpoint& checkpoint, const TowerOptions& options) {
  return std::make_unique<QwenTower>(checkpoint, options, /*windows=*/true);
}

}  // namespace nybble::models
