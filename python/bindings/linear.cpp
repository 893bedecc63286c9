#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <cstdint>

#include "arrays.h"
#include "base/error.h"
#include "bindings.h"
#include "encoder_layers.h"
#include "load_options.h"
#include "packed_linear.h"
#include "quant/input_transform.h"
#include "rounding/low_bit.h"

namespace nybble::python {
namespace {

struct SharedWorkers {
  int threads = 0;
  Threaded<LinearWorkers> workers;

  // Never destroyed: by then there is no interpreter, and a daemon thread may be using it.
  static SharedWorkers& instance() {
    static SharedWorkers* const shared = std::make_unique<SharedWorkers>().release();
    return *shared;
  }

  void start(int count) {
    // The old ones end last, since that gives up the GIL.
    const auto old = std::exchange(workers, Threaded(std::make_unique<LinearWorkers>(count)));
    threads = count;
  }
};

// Calls work(workers) without the GIL. A forked child starts its own.
template <typename Work>
auto with_workers(const Work& work) {
  SharedWorkers& shared = SharedWorkers::instance();
  if (shared.workers.empty() || shared.workers.forked()) shared.start(shared.threads);
  const Threaded<LinearWorkers> held = shared.workers;
  LinearWorkers& workers = held.get();
  return unlocked([&] { return work(workers); });
}

PackedLinear quantize(const AnyArray& weight, const std::string& low_bit, int group_size,
                      const std::optional<AnyArray>& guide, const std::vector<AnyArray>& factors) {
  InputHints hints;
  if (guide) hints.guide = view_of(*guide);
  for (const AnyArray& factor : factors) hints.factors.push_back(view_of(factor));
  return with_workers([&, view = view_of(weight)](LinearWorkers& workers) {
    return PackedLinear::quantize(view, low_bit, group_size, workers, hints);
  });
}

PackedLinear from_packed(const InputArray<std::uint8_t, 1>& packed, const std::string& low_bit,
                         int outputs, int inputs, bool hadamard, const std::vector<float>& scales) {
  const auto bytes = std::as_bytes(std::span(packed.data(), packed.size()));
  SharedTransform transform;
  if (hadamard || !scales.empty()) {
    transform =
        std::make_shared<InputTransform>(InputTransform{.scales = scales, .hadamard = hadamard});
  }
  return unlocked(
      [&] { return PackedLinear::from_bytes(bytes, low_bit, outputs, inputs, transform); });
}

InputTransform input_transform(const PackedLinear& layer) {
  return layer.matrix().transform ? *layer.matrix().transform : InputTransform();
}

template <typename RowAt>
FloatArray decode_rows(const PackedMatrix& matrix, std::size_t count, const RowAt& row_at) {
  const auto columns = static_cast<std::size_t>(matrix.columns);
  std::vector<float> values(count * columns);
  unlocked([&] {
    for (std::size_t i = 0; i < count; ++i) {
      decode_row(matrix, static_cast<int>(row_at(i)),
                 std::span(values).subspan(i * columns, columns));
    }
  });
  return to_matrix(std::move(values), count, columns);
}

FloatArray dequantize(const PackedLinear& layer) {
  return decode_rows(layer.matrix(), layer.matrix().rows, [](std::size_t i) { return i; });
}

FloatArray look_up(const PackedLinear& layer, const InputArray<std::int64_t, 1>& ids) {
  const PackedMatrix& matrix = layer.matrix();
  const std::vector<std::int64_t> rows(ids.data(), ids.data() + ids.size());
  for (const std::int64_t row : rows) {
    if (row >= 0 && row < matrix.rows) continue;
    throw nb::index_error(
        fmt::format("a token id is outside the {} rows of the embedding", matrix.rows).c_str());
  }
  return decode_rows(matrix, rows.size(), [&](std::size_t i) { return rows[i]; });
}

FloatArray apply(const PackedLinear& layer, const InputArray<float, 2>& rows,
                 const std::optional<InputArray<float, 1>>& bias) {
  const PackedMatrix& matrix = layer.matrix();
  if (std::cmp_not_equal(rows.shape(1), matrix.columns)) {
    fail(ErrorKind::invalid_argument, "a linear layer of {} inputs was given rows of {}",
         matrix.columns, rows.shape(1));
  }
  const std::span in(rows.data(), rows.size());
  const auto biases = bias ? std::span(bias->data(), bias->size()) : std::span<const float>();
  std::vector<float> out(rows.shape(0) * matrix.rows);
  with_workers([&](LinearWorkers& workers) { layer.apply(in, biases, out, workers); });
  return to_matrix(std::move(out), rows.shape(0), matrix.rows);
}

FloatArray run_encoder_layers(const std::string& config,
                              std::map<std::string, PackedLinear> matrices,
                              const std::map<std::string, AnyArray>& vectors,
                              const InputArray<float, 3>& rows,
                              const std::vector<std::pair<int, int>>& runs) {
  EncoderLayers layers{config, std::move(matrices)};
  for (const auto& [name, array] : vectors) layers.vectors[name] = view_of(array);
  std::vector<TokenRun> texts;
  for (const auto& [first, count] : runs) texts.push_back({first, count});
  std::vector<float> out(rows.size());
  with_workers([&](LinearWorkers& workers) {
    layers.apply({rows.data(), rows.size()}, static_cast<int>(rows.shape(1)), texts, out, workers);
  });
  return to_matrix(std::move(out), rows.shape(0) * rows.shape(1), rows.shape(2));
}

}  // namespace

void bind_linear(nb::module_& module) {
  module.def("run_encoder_layers", run_encoder_layers, nb::arg("config"), nb::arg("matrices"),
             nb::arg("vectors"), nb::arg("rows"), nb::arg("runs"));
  module.def("check_low_bit_options",
             [](const Options& options) { check_low_bit_options(options); });
  nb::class_<PackedLinear>(module, "Linear")
      .def_static("quantize", quantize, nb::arg("weight"), nb::arg("low_bit"),
                  nb::arg("group_size") = 0, nb::arg("guide") = nb::none(),
                  nb::arg("factors") = nb::tuple())
      .def_static("from_packed", from_packed, nb::arg("packed"), nb::arg("low_bit"),
                  nb::arg("outputs"), nb::arg("inputs"), nb::arg("hadamard") = false,
                  nb::arg("scales") = nb::tuple())
      .def_static(
          "set_threads", [](int threads) { SharedWorkers::instance().start(threads); },
          nb::arg("threads"))
      .def_prop_ro("low_bit",
                   [](const PackedLinear& self) { return encoding_name(self.matrix().encoding); })
      .def_prop_ro("outputs", [](const PackedLinear& self) { return self.matrix().rows; })
      .def_prop_ro("inputs", [](const PackedLinear& self) { return self.matrix().columns; })
      .def_prop_ro("hadamard",
                   [](const PackedLinear& self) { return input_transform(self).hadamard; })
      .def_prop_ro("scales", [](const PackedLinear& self) { return input_transform(self).scales; })
      .def_prop_ro("packed",
                   [](const PackedLinear& self) {
                     return nb::ndarray<nb::numpy, const std::uint8_t>(self.bytes().data(),
                                                                       {self.bytes().size()});
                   })
      .def("dequantize", dequantize)
      .def("rows", look_up, nb::arg("ids"))
      .def("__call__", apply, nb::arg("rows"), nb::arg("bias") = nb::none());
}

}  // namespace nybble::python
