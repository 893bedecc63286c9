#include "encoder_layers.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "backends/cpu/cpu_backend.h"
#include "base/error.h"
#include "encoder/encoder_windows.h"
#include "models/bert.h"
#include "quant/row_source.h"

namespace nybble {

void EncoderLayers::apply(std::span<const float> in, int length, std::span<const TokenRun> texts,
                          std::span<float> out, LinearWorkers& workers) const {
  Tensors tensors;
  for (const auto& [name, view] : vectors)
    tensors[name] = {.type = view.type, .shape = view.shape, .bytes = view.bytes};
  for (const auto& [name, layer] : matrices) {
    const PackedMatrix& matrix = layer.matrix();
    tensors[name] = {
        .shape = {static_cast<std::size_t>(matrix.rows), static_cast<std::size_t>(matrix.columns)},
        .packed = matrix.encoding,
        .bytes = layer.bytes(),
        .source = rows_of(matrix, {})};  // with its input transform
  }
  Checkpoint checkpoint(Config::parse(config, "the model's config"), std::move(tensors),
                        "the model in memory");
  const Graph graph = models::bert_layers(checkpoint);
  checkpoint.check_all_used();

  const std::size_t width = graph.output_width();
  const auto fits = [&](TokenRun run) {
    return run.first >= 0 && run.count > 0 && run.count <= length - run.first;
  };
  if (length < 1 || in.size() != texts.size() * length * width || out.size() != in.size() ||
      !std::ranges::all_of(texts, fits)) {
    fail(ErrorKind::invalid_argument, "the hidden states are not {} texts of {} rows of {}",
         texts.size(), length, width);
  }

  const int together =
      std::clamp(static_cast<int>(texts.size()), 1, std::max(1, kEncoderStepRows / length));
  std::vector<std::int32_t> counting(static_cast<std::size_t>(together) * length);
  std::iota(counting.begin(), counting.end(), 0);
  const int rows = static_cast<int>(counting.size());
  workers.with_pool([&](const std::shared_ptr<ThreadPool>& pool) {
    const auto executor =
        make_cpu_backend(pool, preferred_isa())
            ->compile(graph,
                      {{.rows = rows, .picked_rows = rows, .sequences = 1, .context = length}});
    for (std::size_t done = 0; done < texts.size(); done += together) {
      std::vector<Window> windows;
      std::vector<const float*> inputs;
      for (const TokenRun run :
           texts.subspan(done, std::min<std::size_t>(together, texts.size() - done))) {
        const int first = static_cast<int>(inputs.size());
        windows.push_back({first, length, first + run.first, run.count});
        for (int row = first; row < first + length; ++row)
          inputs.push_back(&in[(done * length + row) * width]);
      }
      const auto each = std::span(counting).first(inputs.size());
      executor->run(
          {.tokens = each, .positions = each, .picked = each, .inputs = inputs, .windows = windows},
          out.subspan(done * length * width, inputs.size() * width));
    }
  });
}

}  // namespace nybble
