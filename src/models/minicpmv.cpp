#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "models/families.h"
#include "models/vision/parts.h"

// MiniCPM-V 2.6: Qwen2, and SigLIP on tiles of any shape. A resampler's learned queries attend to a
// tile's patches, and become its tokens.
namespace nybble::models {
namespace {

constexpr int kResamplerHeadSize = 128;

// The row of the position table's `buckets` for patch `index` of `count`. The publisher compares
// fractions in f32, which decides where they are equal.
int bucket(int index, int count, int buckets) {
  const auto fraction = static_cast<float>(index * double{1.0F / static_cast<float>(count)});
  int below = 0;
  while (below + 1 < buckets && static_cast<float>((below + 1.0) / buckets) <= fraction) ++below;
  return below;
}

// Half of a key's position: sines, then cosines.
void write_waves(int position, std::span<float> out) {
  const std::size_t count = out.size() / 2;
  for (std::size_t i = 0; i < count; ++i) {
    const double angle =
        position * std::pow(1e4, -static_cast<double>(i) / static_cast<double>(count));
    out[i] = static_cast<float>(std::sin(angle));
    out[count + i] = static_cast<float>(std::cos(angle));
  }
}

class MiniCpmTower final : public Tower {
 public:
  MiniCpmTower(Checkpoint& checkpoint, const TowerOptions& options) : width_(options.text_width) {
    const Config& config = checkpoint.config();
    if (const double version = config.number("version").value_or(2.6); version != 2.6) {
      config.reject("version", fmt::format("is {}, but Nybble has MiniCPM-V 2.6", version),
                    ErrorKind::unsupported);
    }
    if (width_ % kResamplerHeadSize != 0) {
      config.reject("hidden_size", "must be a multiple of the resampler's heads of 128");
    }
    const Config vision = config.section("vision_config");
    siglip_ = PatchTransformer{1152, 4304, 27, 16, 980, 14}.read(vision);
    queries_ = config.integer("query_num", {1, 4096}).value_or(64);
    read_preparation(config, options);

    // Rounding to whole patches adds most where a tile is only one patch high.
    const int side = resolution_ / siglip_.patch + 1;
    const int most_patches = 2 * side * side;
    Checkpoint part = checkpoint.view(vision, {{"", "vpm."}});
    const bool drops_last = config.flag("drop_vision_last_layer").value_or(true);
    siglip_.add_siglip(*this, part, siglip_.layers - (drops_last ? 1 : 0), most_patches);
    part = checkpoint.view(config, {{"in_proj.", "resampler.attn.in_proj_"}, {"", "resampler."}});
    stages.push_back({resampler(part), queries_ + most_patches, queries_});
  }

  media::Tiling tiling(media::Size picture) const override {
    return media::shaped_slices(picture, resolution_, siglip_.patch, most_slices_);
  }

  std::vector<std::string> markers(const media::Tiling& tiling, int index) const override {
    std::vector<std::string> texts = {
        (numbers_images_ ? fmt::format("<image_id>{}</image_id>", index) : "") + "<image>",
        "</image>"};
    for (int slice = 0; slice < tiling.grid.area(); ++slice) {
      texts.back() += slice > 0 && slice % tiling.grid.width == 0 ? "\n<slice>" : "<slice>";
      texts.emplace_back("</slice>");
    }
    return texts;
  }

  media::Size token_grid(media::Size tile) const override {
    const int patch = siglip_.patch;
    const media::Size patches{tile.width / patch, tile.height / patch};
    if (patches.area() == 0 || patches.area() > stages[0].rows) {
      fail(ErrorKind::unsupported,
           "the image is too narrow for this model: a tile would be {} x {}", tile.width,
           tile.height);
    }
    return {queries_, 1};
  }

  void encode(const media::Planes& tile, Executors executors,
              std::span<float> rows) const override {
    const int columns = tile.size.width / siglip_.patch;
    const int lines = tile.size.height / siglip_.patch;
    const int patches = columns * lines;
    const int buckets = siglip_.patches_per_side();
    std::vector<float> inputs;
    inputs.reserve(static_cast<std::size_t>(patches) * siglip_.input_width());
    for (int patch = 0; patch < patches; ++patch) {
      const int position = bucket(patch / columns, lines, buckets) * buckets +
                           bucket(patch % columns, columns, buckets);
      siglip_.add_input(inputs, tile, patch % columns, patch / columns, *positions, position);
    }
    const auto features_width = static_cast<std::size_t>(siglip_.width);
    std::vector<float> features(patches * features_width);
    run_stage(stages[0], *executors[0], {.values = inputs}, features);

    const auto width = static_cast<std::size_t>(width_);
    inputs.assign((queries_ + patches) * (width + features_width), 0);
    const auto input = [&](int row) {
      return std::span(inputs).subspan(row * (width + features_width), width + features_width);
    };
    for (int query = 0; query < queries_; ++query) {
      std::copy_n(&query_rows_[query * width], width, input(query).begin());
    }
    for (int patch = 0; patch < patches; ++patch) {
      const std::span<float> row = input(queries_ + patch);
      write_waves(patch % columns, row.first(width / 2));
      write_waves(patch / columns, row.subspan(width / 2, width / 2));
      std::copy_n(&features[patch * features_width], features_width, &row[width]);
    }
    // What the patches' own rows attend to is never used.
    const std::array windows{Window{0, queries_, queries_, patches},
                             Window{queries_, patches, queries_, 1}};
    run_stage(stages[1], *executors[1], {.values = inputs, .picked = queries_, .windows = windows},
              rows);
  }

 private:
  void read_preparation(const Config& config, const TowerOptions& options) {
    const Config& preprocessor = options.preprocessor;
    normalization = kSiglipNormalization;
    read_pixel_settings(preprocessor, *this, "norm_mean", "norm_std");
    if (!preprocessor.flag("slice_mode").value_or(true)) {
      preprocessor.reject("slice_mode", "is false, which never resizes; set max_slice_nums to 1",
                          ErrorKind::unsupported);
    }
    resolution_ = preprocessor.integer("scale_resolution", kTileSide).value_or(448);
    numbers_images_ =
        preprocessor.flag("use_image_id").value_or(config.flag("use_image_id").value_or(true));
    check_least_tokens(options, queries_);
    most_slices_ = std::min(preprocessor.integer("max_slice_nums", {1, 256}).value_or(9),
                            options.most_tokens / queries_ - 1);
    most_tokens = queries_ * (most_slices_ > 1 ? most_slices_ + 1 : 1);
  }

  // The queries' rows come first and start with the query. A patch's row has its position there,
  // and then its features.
  Graph resampler(Checkpoint& part) {
    part.ignore_prefix("pos_embed");
    query_rows_ = part.floats("query", {queries_, width_});
    const auto norm = [&](const char* module) {
      return read_norm(part, module, NormKind::layer, 1e-6F, width_);
    };
    const std::vector<Linear> projections =
        read_linear_parts(part, "in_proj", std::array{width_, width_, width_}, width_, true);
    GraphBuilder graph;
    const ValueId start = graph.add(Input{.width = width_});
    ValueId x = graph.add(Input{.first = width_, .width = siglip_.width});
    if (siglip_.width != width_) {
      x = graph.add(read_linear(part, "kv_proj", width_, siglip_.width, /*bias=*/false), {x});
    }
    x = graph.add(norm("ln_kv"), {x});
    const ValueId query = graph.add(projections[0], {graph.add(norm("ln_q"), {start})});
    const ValueId key = graph.add(projections[1], {graph.add(Add{}, {x, start})});
    const ValueId value = graph.add(projections[2], {x});
    x = graph.add(MutualAttention{.heads = width_ / kResamplerHeadSize,
                                  .head_size = kResamplerHeadSize,
                                  .scale = static_cast<float>(1 / std::sqrt(kResamplerHeadSize)),
                                  .windowed = true},
                  {query, key, value});
    x = graph.add(read_linear(part, "attn.out_proj", width_, width_, true), {pick_rows(graph, x)});
    // GGUF files have it the usual way round, as a module.
    const Weight last = part.has("proj.weight")
                            ? part.matrix("proj.weight", width_, width_)
                            : part.matrix("proj", width_, width_, Layout::inputs_by_outputs);
    graph.add(Linear{.weight = last}, {graph.add(norm("ln_post"), {x})});
    return std::move(graph).finish();
  }

  PatchTransformer siglip_;
  std::vector<float> query_rows_;
  int width_;
  int queries_ = 0;
  int resolution_ = 0;
  int most_slices_ = 0;
  bool numbers_images_ = true;
};

}  // namespace

Network minicpmv(Checkpoint& checkpoint) {
  Checkpoint text = text_part(checkpoint);
  return qwen2(text);
}

std::unique_ptr<Tower> minicpmv_tower(Checkpoint& checkpoint, const TowerOptions& options) {
  return std::make_unique<MiniCpmTower>(checkpoint, options);
}

}  // namespace nybble::models
