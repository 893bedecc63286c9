#include "backends/openvino/ir.h"

#include <algorithm>
#include <array>

#include "base/checked.h"

namespace nybble::openvino {
namespace {

std::string_view type_name(Type type) {
  constexpr std::array<std::string_view, 7> kTypeNames = {"i4",  "i8", "f16", "f32",
                                                          "i64", "u4", "u8"};
  return kTypeNames.at(static_cast<std::size_t>(type));
}

std::string shape_attribute(const Shape& shape, Sizes sizes = {}) {
  std::string text;
  for (const std::int64_t size : shape) {
    if (!text.empty()) text += ',';
    if (size >= 0) {
      text += std::to_string(size);
    } else if (sizes.rows == 0) {
      text += '?';
    } else {
      text += std::to_string((size == kPast ? 0 : sizes.rows) + (size == kRows ? 0 : sizes.past));
    }
  }
  return fmt::format(R"( shape="{}")", text);
}

}  // namespace

std::string Ir::port(Value value) { return fmt::format("v{}", static_cast<int>(value)); }

Ir::Value Ir::op(std::string_view type, int opset, std::vector<Value> inputs,
                 std::string attributes) {
  layers_.push_back({type, opset, std::move(inputs), std::move(attributes)});
  return static_cast<Value>(layers_.size() - 1);
}

Ir::Value Ir::input(Type type, Shape shape) {
  const Value value = op("Parameter", 1, {}, fmt::format(R"(element_type="{}")", type_name(type)));
  layers_.back().shape = std::move(shape);
  return value;
}

std::string Ir::output(Value value) {
  // The NPU plug-in cannot take an input for an output.
  if (layers_[static_cast<std::size_t>(value)].type == "Parameter") {
    value = op("Multiply", 1, {value, floats(std::array{1.0F}, {})});
  }
  op("Result", 1, {value});
  return port(value);
}

Ir::Value Ir::convert(Value value, Type type) {
  return op("Convert", 1, {value}, fmt::format(R"(destination_type="{}")", type_name(type)));
}

Ir::Value Ir::columns(Value x, int begin, int end) {
  return op("Slice", 8, {x, integers({begin}), integers({end}), integers({1}), integers({-1})});
}

std::size_t Ir::reserve(std::size_t bytes) {
  const std::size_t offset = round_up<std::size_t>(size_, 64);
  size_ = offset + bytes;
  return offset;
}

Ir::Value Ir::constant(Type type, const Shape& shape, std::size_t offset, std::size_t bytes) {
  return op("Const", 1, {},
            fmt::format(R"(element_type="{}"{} offset="{}" size="{}")", type_name(type),
                        shape_attribute(shape), offset, bytes));
}

Ir::Value Ir::literal(Type type, const Shape& shape, std::span<const std::byte> bytes) {
  const std::size_t offset = reserve(bytes.size());
  literals_.emplace_back(offset, std::vector(bytes.begin(), bytes.end()));
  return constant(type, shape, offset, bytes.size());
}

Ir::Value Ir::floats(std::span<const float> values, const Shape& shape) {
  return literal(Type::f32, shape, std::as_bytes(values));
}

Ir::Value Ir::integers(const Shape& values) {
  return literal(Type::i64, {std::ssize(values)}, std::as_bytes(std::span(values)));
}

Ir::Value Ir::late_floats(const Shape& shape, Fill fill) {
  std::size_t count = 1;
  for (const std::int64_t extent : shape) count *= extent;
  late_.push_back({reserve(sizeof(float) * count), count, std::move(fill)});
  return constant(Type::f32, shape, late_.back().offset, sizeof(float) * count);
}

Ir::Value Ir::matrix(const Weight& weight, const WeightForm& form) {
  const std::size_t offset = reserve(form.bytes());
  matrices_.push_back({weight, form, offset});
  Shape shape = form.groups() > 1 ? Shape{form.rows, form.groups(), form.group}
                                  : Shape{form.rows, form.columns};
  const Value codes = constant(form.type, shape, offset, form.rows * form.row_bytes());
  if (form.group == 0) return codes;
  shape.back() = 1;
  const auto by_group = [&](std::string_view type, Value x, std::size_t at) {
    return op(type, 1, {x, constant(Type::f16, shape, offset + at, form.scales_bytes())},
              R"(auto_broadcast="numpy")");
  };
  Value levels = convert(codes, Type::f16);
  if (form.has_zeros()) levels = by_group("Subtract", levels, form.zeros_offset());
  return by_group("Multiply", levels, form.scales_offset());
}

// The reader works out every shape and type from those of the inputs and constants.
std::string Ir::xml(Sizes sizes) const {
  std::string layers;
  std::string edges;
  for (std::size_t id = 0; id < layers_.size(); ++id) {
    const Layer& layer = layers_[id];
    layers += fmt::format(R"(<layer id="{0}" name="{1}_{0}" type="{1}" version="opset{2}">)", id,
                          layer.type, layer.opset);
    layers += fmt::format("<data {}{}/><input>", layer.attributes,
                          layer.shape.empty() ? "" : shape_attribute(layer.shape, sizes));
    for (std::size_t i = 0; i < layer.inputs.size(); ++i) {
      const auto from = static_cast<std::size_t>(layer.inputs[i]);
      layers += fmt::format(R"(<port id="{}"/>)", i);
      edges += fmt::format(R"(<edge from-layer="{}" from-port="{}" to-layer="{}" to-port="{}"/>)",
                           from, layers_[from].inputs.size(), id, i);
    }
    layers += "</input>";
    if (layer.type != "Result") {
      layers +=
          fmt::format(R"(<output><port id="{}" precision="UNSPECIFIED" names="{}"/></output>)",
                      layer.inputs.size(), port(static_cast<Value>(id)));
    }
    layers += "</layer>\n";
  }
  return fmt::format(
      R"(<net name="nybble" version="11"><layers>{}</layers><edges>{}</edges></net>)", layers,
      edges);
}

void Ir::write_constants(std::span<std::byte> out, ThreadPool& pool,
                         const std::function<void()>& before_matrix) const {
  for (const auto& [offset, bytes] : literals_) std::ranges::copy(bytes, out.begin() + offset);
  for (const Matrix& matrix : matrices_) {
    before_matrix();
    write_weight(matrix.weight, matrix.form, pool, out.data() + matrix.offset);
  }
  for (const Late& late : late_) {
    std::vector<float> values(late.count);
    late.fill(values);
    std::ranges::copy(std::as_bytes(std::span(values)), out.subspan(late.offset).begin());
  }
}

}  // namespace nybble::openvino
