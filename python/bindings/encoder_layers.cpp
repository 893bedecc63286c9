// Runs the layers of a BERT that stays in PyTorch. Nothing is copied or kept, so the caller may
// change the model between calls.
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <numeric>

#include "arrays.h"
#include "backends/cpu/cpu_backend.h"
#include "base/error.h"
#include "bindings.h"
#include "encoder/encoder_windows.h"
#include "linear.h"
#include "models/bert.h"
#include "quant/row_source.h"

namespace nybble::python {
namespace {

// Both by the names of the model's tensors.
using Matrices = std::map<std::string, PackedLinear>;
using Vectors = std::map<std::string, AnyArray>;

// The first token and the count of the unpadded part of one text.
using TokenRun = std::pair<int, int>;

Graph layers_graph(const std::string& config, const Matrices& matrices, const Vectors& vectors) {
  Tensors tensors;
  for (const auto& [name, array] : vectors) {
    const TensorView view = view_of(array);
    tensors[name] = {.type = view.type, .shape = view.shape, .bytes = view.bytes};
  }
  for (const auto& [name, layer] : matrices) {
    const PackedMatrix& matrix = layer.matrix;
    tensors[name] = {
        .shape = {static_cast<std::size_t>(matrix.rows), static_cast<std::size_t>(matrix.columns)},
        .packed = matrix.encoding,
        .bytes = layer.bytes(),
        .source = rows_of(matrix, {})};  // with its input transform
  }
  Checkpoint checkpoint(Config::parse(config, "the model's config"), std::move(tensors),
                        "the model in memory");
  Graph graph = models::bert_layers(checkpoint);
  checkpoint.check_all_used();
  return graph;
}

// `in` is texts x length x hidden size. As in transformers, padding is computed too, but never
// attended to.
FloatArray run_encoder_layers(const std::string& config, const Matrices& matrices,
                              const Vectors& vectors, const InputArray<float, 3>& in,
                              const std::vector<TokenRun>& texts) {
  const Graph graph = unlocked([&] { return layers_graph(config, matrices, vectors); });
  const int length = static_cast<int>(in.shape(1));
  const std::size_t width = graph.output_width();
  const auto fits = [&](TokenRun run) {
    const auto [first, count] = run;
    return first >= 0 && count > 0 && count <= length - first;
  };
  if (length < 1 || in.size() != texts.size() * length * width ||
      !std::ranges::all_of(texts, fits)) {
    fail(ErrorKind::invalid_argument, "the hidden states are not {} texts of {} rows of {}",
         texts.size(), length, width);
  }

  const int together =
      std::clamp(static_cast<int>(texts.size()), 1, std::max(1, kEncoderStepRows / length));
  std::vector<std::int32_t> counting(static_cast<std::size_t>(together) * length);
  std::iota(counting.begin(), counting.end(), 0);
  const int rows = static_cast<int>(counting.size());
  std::vector<float> out(in.size());
  with_workers([&](LinearWorkers& workers) {
    const auto executor =
        make_cpu_backend(workers.pool, preferred_isa())
            ->compile(graph,
                      {{.rows = rows, .picked_rows = rows, .sequences = 1, .context = length}});
    for (std::size_t done = 0; done < texts.size(); done += together) {
      std::vector<Window> windows;
      std::vector<const float*> inputs;
      for (std::size_t text = done; text < std::min(done + together, texts.size()); ++text) {
        const auto [first_token, count] = texts[text];
        const int first = static_cast<int>(inputs.size());
        windows.push_back({first, length, first + first_token, count});
        for (int row = 0; row < length; ++row)
          inputs.push_back(in.data() + (text * length + row) * width);
      }
      const auto each = std::span(counting).first(inputs.size());
      executor->run(
          {.tokens = each, .positions = each, .picked = each, .inputs = inputs, .windows = windows},
          std::span(out).subspan(done * length * width, inputs.size() * width));
    }
  });
  return to_matrix(std::move(out), texts.size() * length, width);
}

}  // namespace

void bind_encoder_layers(nb::module_& module) {
  module.def("run_encoder_layers", run_encoder_layers, nb::arg("config"), nb::arg("matrices"),
             nb::arg("vectors"), nb::arg("rows"), nb::arg("runs"));
}

}  // namespace nybble::python
