#include "linear.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "arrays.h"
#include "base/buffer.h"
#include "base/error.h"
#include "base/machine.h"
#include "bindings.h"
#include "checkpoint/checkpoint.h"
#include "load_options.h"
#include "quant/input_transform.h"
#include "rounding/calibration/balance.h"
#include "rounding/low_bit.h"
#include "rounding/low_bit_names.h"

namespace nybble::python {
namespace {

constexpr int kRowsAtOnce = 256;  // as in the engine's steps
constexpr int kLongestSide = 1 << 24;

void check_shape(std::int64_t outputs, std::int64_t inputs) {
  if (std::min(outputs, inputs) < 1 || std::max(outputs, inputs) > kLongestSide) {
    fail(ErrorKind::invalid_argument,
         "a linear layer has {} outputs and {} inputs, but both must be from 1 to {}", outputs,
         inputs, kLongestSide);
  }
}

Weight layer_weight(const AnyArray& array) {
  if (array.ndim() != 2) {
    fail(ErrorKind::invalid_argument, "a linear layer's weight has {} dimensions, but must have 2",
         array.ndim());
  }
  check_shape(array.shape_ptr()[0], array.shape_ptr()[1]);
  const TensorView view = view_of(array);
  const std::string source = "a linear layer";
  Checkpoint checkpoint(Config::parse("{}", source),
                        {{"weight", {.type = view.type, .shape = view.shape, .bytes = view.bytes}}},
                        source);
  return checkpoint.matrix("weight", static_cast<int>(array.shape(0)),
                           static_cast<int>(array.shape(1)));
}

// `auto` guesses how large each input of a layer is from other matrices. After a norm, `guide` is
// the values' or `up` matrix, which reads that norm too. `factors` are the matrices whose outputs
// are the layer's hidden units. With neither, it only rotates the inputs.
calibration::InputGroup hinted_group(const Weight& weight, const std::optional<AnyArray>& guide,
                                     const std::vector<AnyArray>& factors) {
  using calibration::Role;
  calibration::InputGroup group{.role = Role::mixer_output, .readers = {{weight}}};
  const auto check_width = [&](int width) {
    if (width == weight.columns()) return;
    fail(ErrorKind::invalid_argument, "a linear layer has {} inputs, but a hint is about {}",
         weight.columns(), width);
  };
  if (guide) {
    group.role = Role::mixer_input;
    group.readers.push_back({layer_weight(*guide), calibration::Reader::Makes::values});
    check_width(group.readers.back().weight.columns());
    return group;
  }
  for (const AnyArray& factor : factors) {
    group.role = Role::contraction;
    check_width(group.factors.emplace_back(layer_weight(factor)).rows());
  }
  return group;
}

// `array` is outputs x inputs. A group size of 0 takes the type's own.
PackedLinear quantize_layer(const AnyArray& array, const std::string& low_bit, int group_size,
                            const std::optional<AnyArray>& guide,
                            const std::vector<AnyArray>& factors) {
  const LowBit type = parse_low_bit(low_bit);
  const auto weight = std::make_shared<const Weight>(layer_weight(array));
  unlocked([&] {
    weight->set_encoding(named_encoding(*weight, type, group_size));
    if (type.automatic()) calibration::balance(hinted_group(*weight, guide, factors));
  });
  const PackedMatrix matrix =
      with_workers([&](LinearWorkers& workers) { return weight->pack(*workers.pool); });
  weight->drop_source();
  return {matrix, weight};
}

PackedLinear from_packed(const InputArray<std::uint8_t, 1>& packed, const std::string& low_bit,
                         int outputs, int inputs, bool hadamard, const std::vector<float>& scales) {
  check_shape(outputs, inputs);
  const Encoding encoding = parse_low_bit(low_bit).encoding;
  SharedTransform transform;
  if (hadamard || !scales.empty()) {
    transform =
        std::make_shared<InputTransform>(InputTransform{.scales = scales, .hadamard = hadamard});
  }
  if (transform && !(is_integer(encoding) && transform->fits(inputs))) {
    fail(ErrorKind::invalid_argument,
         "a linear layer of {} inputs in {} cannot have this transform: that takes an integer "
         "type, and a positive scale for each input",
         inputs, encoding_name(encoding));
  }
  const auto bytes = std::as_bytes(std::span(packed.data(), packed.size()));
  if (const std::size_t size = packed_bytes(encoding, outputs, inputs); size != bytes.size()) {
    fail(ErrorKind::invalid_argument,
         "a linear layer of {} outputs and {} inputs takes {} bytes in {}, but was given {}",
         outputs, inputs, size, encoding_name(encoding), bytes.size());
  }
  const auto buffer = std::make_shared<const Buffer>(bytes.size());
  unlocked([&] { std::ranges::copy(bytes, buffer->data()); });
  return {{encoding, outputs, inputs, buffer->data(), std::move(transform)}, buffer};
}

InputTransform input_transform(const PackedLinear& layer) {
  return layer.matrix.transform ? *layer.matrix.transform : InputTransform();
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
  return decode_rows(layer.matrix, layer.matrix.rows, [](std::size_t i) { return i; });
}

FloatArray look_up(const PackedLinear& layer, const InputArray<std::int64_t, 1>& ids) {
  const PackedMatrix& matrix = layer.matrix;
  const std::vector<std::int64_t> rows(ids.data(), ids.data() + ids.size());
  for (const std::int64_t row : rows) {
    if (row >= 0 && row < matrix.rows) continue;
    throw nb::index_error(
        fmt::format("a token id is outside the {} rows of the embedding", matrix.rows).c_str());
  }
  return decode_rows(matrix, rows.size(), [&](std::size_t i) { return rows[i]; });
}

// in x transposed weight + bias, for any number of rows.
FloatArray apply(const PackedLinear& layer, const InputArray<float, 2>& in,
                 const std::optional<InputArray<float, 1>>& bias) {
  const PackedMatrix& matrix = layer.matrix;
  const auto inputs = static_cast<std::size_t>(matrix.columns);
  const auto outputs = static_cast<std::size_t>(matrix.rows);
  const std::size_t rows = in.shape(0);
  const std::size_t biases = bias ? bias->size() : 0;
  if (in.shape(1) != inputs || (biases != 0 && biases != outputs)) {
    fail(ErrorKind::invalid_argument,
         "a linear layer of {} inputs and {} outputs was given rows of {} and {} biases", inputs,
         outputs, in.shape(1), biases);
  }
  const float* added = bias && biases != 0 ? bias->data() : nullptr;
  std::vector<float> out(rows * outputs);
  with_workers([&](LinearWorkers& workers) {
    if (workers.runner_inputs < matrix.columns) {
      workers.runner = std::make_unique<cpu::ProductRunner>(workers.kernels, *workers.pool,
                                                            kRowsAtOnce, matrix.columns);
      workers.runner_inputs = matrix.columns;
    }
    for (std::size_t first = 0; first < rows; first += kRowsAtOnce) {
      std::array products = {
          cpu::Product{.main = {matrix, added}, .out = {out.data() + first * outputs, outputs}}};
      // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): a product only reads its input
      const cpu::Rows input{const_cast<float*>(in.data()) + first * inputs, inputs};
      workers.runner->run(products, input,
                          static_cast<int>(std::min<std::size_t>(kRowsAtOnce, rows - first)));
    }
  });
  return to_matrix(std::move(out), rows, outputs);
}

}  // namespace

LinearWorkers::LinearWorkers()
    : kernels(cpu::kernels_for(preferred_isa())),
      pool(std::make_shared<ThreadPool>(default_threads())) {
  cpu::check_kernels(kernels);
}

// None is ever destroyed: a daemon thread may be using it at exit, and a forked child lacks the
// threads of its parent's.
LinearWorkers& LinearWorkers::shared() {
  static LinearWorkers* workers = nullptr;
  if (workers == nullptr || workers->made_at_depth != fork_depth()) {
    workers = std::make_unique<LinearWorkers>().release();
  }
  return *workers;
}

void bind_linear(nb::module_& module) {
  module.def("check_low_bit_options",
             [](const Options& options) { check_low_bit_options(options); });
  nb::class_<PackedLinear>(module, "Linear")
      .def_static("quantize", quantize_layer, nb::arg("weight"), nb::arg("low_bit"),
                  nb::arg("group_size") = 0, nb::arg("guide") = nb::none(),
                  nb::arg("factors") = nb::tuple())
      .def_static("from_packed", from_packed, nb::arg("packed"), nb::arg("low_bit"),
                  nb::arg("outputs"), nb::arg("inputs"), nb::arg("hadamard") = false,
                  nb::arg("scales") = nb::tuple())
      .def_prop_ro("low_bit",
                   [](const PackedLinear& self) { return encoding_name(self.matrix.encoding); })
      .def_prop_ro("outputs", [](const PackedLinear& self) { return self.matrix.rows; })
      .def_prop_ro("inputs", [](const PackedLinear& self) { return self.matrix.columns; })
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
