#include "api/interop.h"

#include <utility>

#include "api/load_plan.h"
#include "api/model_state.h"
#include "base/error.h"

namespace nybble {

Model load_tensors(const std::string& config, const std::map<std::string, TensorView>& tensors,
                   const LoadOptions& options) {
  Tensors lent;
  for (const auto& [name, view] : tensors) {
    lent[name] = {.type = view.type, .shape = view.shape, .bytes = view.bytes};
  }
  Model model = Model::State::load(
      plan_load(Config::parse(config, "the model's config"), std::move(lent), options), options);
  Model::State::of(model).save_source.files["config.json"] = config;
  return model;
}

std::vector<float> read_embeddings(const Model& model, std::span<const TokenId> ids) {
  ThreadPool this_thread(1);
  const Embed& embedding = Model::State::of(model).graph.token_embedding();
  const PackedMatrix table = embedding.table.pack(this_thread);
  const auto width = static_cast<std::size_t>(table.columns);
  std::vector<float> rows(ids.size() * width);
  for (std::size_t index = 0; index < ids.size(); ++index) {
    if (ids[index] < 0 || ids[index] >= table.rows) {
      fail(ErrorKind::invalid_argument, "token id {} is outside the vocabulary of {}", ids[index],
           table.rows);
    }
    embed_row(embedding, table, ids[index], std::span(rows).subspan(index * width, width));
  }
  return rows;
}

}  // namespace nybble
