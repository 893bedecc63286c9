#include "models/vision/tower.h"

#include <algorithm>
#include <iterator>
#include <numeric>

namespace nybble::models {

std::vector<Weight> Tower::weights() const {
  std::vector<Weight> all;
  for (const Stage& stage : stages)
    std::ranges::copy(stage.graph.weights(), std::back_inserter(all));
  if (positions) all.push_back(*positions);
  return all;
}

void run_stage(const Tower::Stage& stage, Executor& executor, const StageInput& input,
               std::span<float> out) {
  const auto width = static_cast<std::size_t>(stage.graph.input_width());
  const std::size_t rows = input.values.size() / width;
  const std::vector<std::int32_t> tokens(rows);
  std::vector<std::int32_t> counting(rows);
  std::iota(counting.begin(), counting.end(), 0);
  std::vector<const float*> inputs(rows);
  for (std::size_t row = 0; row < rows; ++row) inputs[row] = &input.values[row * width];

  const BatchSequence sequence{.rows = static_cast<int>(rows)};
  Batch batch{.tokens = tokens, .positions = counting, .sequences = {&sequence, 1}};
  batch.picked = std::span(counting).subspan(input.first_picked);
  if (input.picked > 0) batch.picked = batch.picked.first(input.picked);
  batch.coordinates = input.coordinates;
  batch.inputs = inputs;
  batch.windows = input.windows;
  executor.run(batch, out);
}

}  // namespace nybble::models
