#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "graph/backend.h"
#include "media/tiling.h"

namespace nybble::models {

// What a vision family makes its tower from, besides the checkpoint.
struct TowerOptions {
  Config preprocessor;  // preprocessor_config.json; empty takes the publisher's settings
  int text_width = 0;   // of the decoder's rows
  int most_tokens = 0;  // that one image may become
};

// A vision encoder with its projector. It turns an image into embeddings for the decoder's prompt,
// one tile at a time. A family sets the fields when it makes one, and nothing changes afterwards.
class Tower {
 public:
  // A graph without state. There is more than one where rows are regrouped on the way.
  struct Stage {
    Graph graph;
    int rows = 0;  // the most of one run
    int picked_rows = 0;
  };
  using Executors = std::span<const std::unique_ptr<Executor>>;  // one per stage

  Tower() = default;
  Tower(const Tower&) = delete;
  Tower& operator=(const Tower&) = delete;
  virtual ~Tower() = default;

  virtual media::Tiling tiling(media::Size picture) const = 0;

  // The text before each tile and after the last, for the image of that index in its prompt. Empty
  // if there is none.
  virtual std::vector<std::string> markers(const media::Tiling& tiling, int index) const = 0;

  // The tokens that a tile becomes, in reading order. Throws if the tower takes no such tile.
  virtual media::Size token_grid(media::Size tile) const = 0;

  // `rows` is the grid's area x the text width.
  virtual void encode(const media::Planes& tile, Executors executors,
                      std::span<float> rows) const = 0;

  // Each matrix once: the stages', and the table of positions.
  std::vector<Weight> weights() const;

  std::vector<Stage> stages;
  std::optional<Weight> positions;  // learned; read row by row, outside the graphs
  media::Filter filter = media::Filter::bicubic;
  media::Normalization normalization;
  int most_tokens = 0;   // of one image
  bool spatial = false;  // the decoder's RoPE uses a token's row and column in the grid

  // The token that stands for an image in the publisher's prompts: by its id, else by its text.
  std::optional<std::int32_t> placeholder_id;
  std::string placeholder;
  bool has_llava_format = false;  // for the chats of a model that has no template
};

// One run of a stage.
struct StageInput {
  std::span<const float> values;  // row by row, each of the graph's input width
  int first_picked = 0;
  int picked = 0;  // 0 for all from the first on
  std::span<const Coordinates> coordinates;
  std::span<const Window> windows;
};

void run_stage(const Tower::Stage& stage, Executor& executor, const StageInput& input,
               std::span<float> out);

}  // namespace nybble::models
