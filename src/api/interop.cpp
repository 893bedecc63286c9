#include "api/interop.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "engine/engine.h"
#include "load/load.h"
#include "vision/image_state.h"

namespace nybble {

Model load_tensors(const std::string& config, const std::map<std::string, TensorView>& tensors,
                   const LoadOptions& options) {
  Tensors lent;
  for (const auto& [name, view] : tensors) {
    lent[name] = {.type = view.type, .shape = view.shape, .bytes = view.bytes};
  }
  LoadSettings settings = resolve_options(options);
  if (std::exchange(settings.weights.disk_embedding, false)) {
    settings.reporter.warn(
        "the embedding is not left on disk: this model was handed over in memory");
  }
  auto state = load_model(Config::parse(config, "the model's config"), std::move(lent), settings);
  state->save_source.files["config.json"] = config;
  return Model::State::wrap(std::move(state), options);
}

int stepping_cache_tokens(const Model& model, int sequences) {
  constexpr int kMost = 4096;  // whose cells stay within the largest cache
  return stepping_cache_tokens(std::min(sequences, kMost), model.info().context,
                               Model::State::of(model).graph().recurrent_bytes());
}

std::vector<float> read_embeddings(const Model& model, std::span<const TokenId> ids) {
  ThreadPool this_thread(1);
  const Embed& embedding = Model::State::of(model).graph().token_embedding();
  const PackedMatrix table = embedding.table.pack(this_thread);
  const auto width = static_cast<std::size_t>(table.columns);
  std::vector<float> rows(ids.size() * width);
  Model::State::of(model).files.reading([&] {
    for (std::size_t index = 0; index < ids.size(); ++index) {
      if (ids[index] < 0 || ids[index] >= table.rows) {
        fail(ErrorKind::invalid_argument, "token id {} is outside the vocabulary of {}", ids[index],
             table.rows);
      }
      embed_row(embedding, table, ids[index], std::span(rows).subspan(index * width, width));
    }
  });
  return rows;
}

Image prepared_tile(int width, int height, std::span<const float> planes) {
  const media::Size size = media::checked_size(width, height, "the image");
  if (std::cmp_not_equal(planes.size(), 3 * size.area())) {
    fail(ErrorKind::invalid_argument, "an image's pixels must have 3 channels");
  }
  return Image::State::make(media::Planes{size, {planes.begin(), planes.end()}});
}

int count_tile_tokens(const Model& model, const Image& tile) {
  const models::Tower& tower = Model::State::of(model).image_encoder().tower();
  return static_cast<int>(tower.token_grid(Image::State::of(tile).size).area());
}

std::vector<float> encode_tile(const Model& model, const Image& tile) {
  return Model::State::of(model).image_encoder().encode_now(tile)->values;
}

}  // namespace nybble
