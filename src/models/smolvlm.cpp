#include <utility>

#include "base/checked.h"
#include "models/families.h"
#include "models/vision/parts.h"

// SmolVLM, whose first version calls itself Idefics3: SigLIP on square tiles. Each square of
// scale_factor x scale_factor patches is joined into one row, and projected.
namespace nybble::models {
namespace {

class SmolVlmTower final : public Tower {
 public:
  SmolVlmTower(Checkpoint& checkpoint, const TowerOptions& options) {
    const Config& config = checkpoint.config();
    const Config vision = config.section("vision_config");
    siglip_ = PatchTransformer{.width = 1152, .heads = 16}.read(vision);
    merge_ = config.integer("scale_factor", kMergeSide).value_or(2);
    const int side = siglip_.patches_per_side();
    if (side % merge_ != 0) {
      config.reject("scale_factor", fmt::format("does not divide the {} patches of a side", side));
    }
    const int tile_tokens = side * side / (merge_ * merge_);
    read_preparation(options, tile_tokens);
    placeholder = "<image>";
    placeholder_id = config.integer("image_token_id");

    Checkpoint part = checkpoint.view(vision, {{"", "model.vision_model."}});
    siglip_.add_siglip(*this, part, siglip_.layers, side * side);
    GraphBuilder graph;
    const int joined = siglip_.width * merge_ * merge_;
    graph.add(read_linear(checkpoint, "model.connector.modality_projection.proj",
                          options.text_width, joined, /*bias=*/false),
              {pick_rows(graph, graph.add(Input{.width = joined}))});
    stages.push_back({std::move(graph).finish(), tile_tokens, tile_tokens});
  }

  media::Tiling tiling(media::Size picture) const override {
    return media::square_slices(picture, longer_side_, siglip_.image_side, splits_);
  }

  std::vector<std::string> markers(const media::Tiling& tiling, int /*index*/) const override {
    constexpr std::string_view kFence = "<fake_token_around_image>";
    std::vector<std::string> texts;
    for (int row = 1; row <= tiling.grid.height; ++row) {
      for (int column = 1; column <= tiling.grid.width; ++column) {
        const char* line_end = row > 1 && column == 1 ? "\n" : "";
        texts.push_back(fmt::format("{}{}<row_{}_col_{}>", line_end, kFence, row, column));
      }
    }
    texts.push_back(fmt::format("{}{}<global-img>", texts.empty() ? "" : "\n\n", kFence));
    texts.emplace_back(kFence);
    return texts;
  }

  media::Size token_grid(media::Size tile) const override {
    check_square_tile(tile, siglip_.image_side);
    return {siglip_.patches_per_side() / merge_, siglip_.patches_per_side() / merge_};
  }

  void encode(const media::Planes& tile, Executors executors,
              std::span<float> rows) const override {
    const int side = siglip_.patches_per_side();
    std::vector<float> inputs;
    inputs.reserve(static_cast<std::size_t>(stages[0].rows) * siglip_.input_width());
    // A token's patches lie together, so that its joined row is a run of the first stage's output.
    for (int token = 0; token < stages[1].rows; ++token) {
      for (int patch = 0; patch < merge_ * merge_; ++patch) {
        const int row = token / (side / merge_) * merge_ + patch / merge_;
        const int column = token % (side / merge_) * merge_ + patch % merge_;
        siglip_.add_input(inputs, tile, column, row, *positions, row * side + column);
      }
    }
    std::vector<float> features(static_cast<std::size_t>(stages[0].rows) * siglip_.width);
    run_stage(stages[0], *executors[0], {.values = inputs}, features);
    run_stage(stages[1], *executors[1], {.values = features}, rows);
  }

 private:
  void read_preparation(const TowerOptions& options, int tile_tokens) {
    const Config& preprocessor = options.preprocessor;
    filter = media::Filter::lanczos;
    normalization = kSiglipNormalization;
    read_pixel_settings(preprocessor, *this);
    const int tile = siglip_.image_side;
    preprocessor.section("max_image_size").integer("longest_edge", {tile, tile});
    longer_side_ =
        preprocessor.section("size").integer("longest_edge", kTileSide).value_or(4 * tile);
    splits_ = preprocessor.flag("do_image_splitting").value_or(true);

    check_least_tokens(options, tile_tokens);
    const auto tiles_of = [](int across) { return across == 1 ? 1 : across * across + 1; };
    int across = splits_ ? divide_up(longer_side_, tile) : 1;
    while (tiles_of(across) > options.most_tokens / tile_tokens) longer_side_ = --across * tile;
    most_tokens = tiles_of(across) * tile_tokens;
  }

  PatchTransformer siglip_;
  int merge_ = 0;
  int longer_side_ = 0;
  bool splits_ = true;
};

}  // namespace

Network smolvlm(Checkpoint& checkpoint) { return build_text_part(checkpoint); }

std::unique_ptr<Tower> smolvlm_tower(Checkpoint& checkpoint, const TowerOptions& options) {
  return std::make_unique<SmolVlmTower>(checkpoint, options);
}

}  // namespace nybble::models
