#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "backends/openvino/weight_forms.h"

namespace nybble::openvino {

using Shape = std::vector<std::int64_t>;

// In the shape of an input, these stand for sizes that are chosen later.
inline constexpr std::int64_t kRows = -1;
inline constexpr std::int64_t kPast = -2;
inline constexpr std::int64_t kPastAndRows = -3;

// The values of kRows and kPast. If `rows` is 0, both are left dynamic.
struct Sizes {
  int rows = 0;
  int past = 0;
};

// A graph in OpenVINO's intermediate representation: XML, and the bytes of its constants. The
// constants are the same for all sizes, and no weight is read until they are written.
class Ir {
 public:
  enum class Value : int {};  // the one output of a layer

  struct Matrix {
    Weight weight;
    WeightForm form;
    std::size_t offset = 0;
  };

  // The name of the port, if `value` is an input or an output.
  static std::string port(Value value);

  Value input(Type type, Shape shape);
  std::string output(Value value);

  // `attributes` are XML, such as axis="1".
  Value op(std::string_view type, int opset, std::vector<Value> inputs,
           std::string attributes = "");
  Value convert(Value value, Type type);
  Value columns(Value x, int begin, int end);  // of the last axis

  Value floats(std::span<const float> values, const Shape& shape);
  Value integers(const Shape& values);

  // Floats that depend on weights: `fill` gives them once the matrices have been written.
  using Fill = std::function<void(std::span<float>)>;
  Value late_floats(const Shape& shape, Fill fill);

  // Floats; or codes with their scales applied, in f16, as rows by groups if there are several.
  Value matrix(const Weight& weight, const WeightForm& form);

  std::string xml(Sizes sizes) const;

  std::span<const Matrix> matrices() const { return matrices_; }
  std::size_t constant_bytes() const { return size_; }
  void write_constants(std::span<std::byte> out, ThreadPool& pool,
                       const std::function<void()>& before_matrix) const;

 private:
  struct Layer {
    std::string_view type;
    int opset = 1;
    std::vector<Value> inputs;
    std::string attributes;
    Shape shape;  // of an input
  };

  struct Late {
    std::size_t offset = 0;
    std::size_t count = 0;
    Fill fill;
  };

  std::size_t reserve(std::size_t bytes);
  Value constant(Type type, const Shape& shape, std::size_t offset, std::size_t bytes);
  Value literal(Type type, const Shape& shape, std::span<const std::byte> bytes);

  std::vector<Layer> layers_;
  std::vector<Matrix> matrices_;
  std::vector<std::pair<std::size_t, std::vector<std::byte>>> literals_;  // by offset
  std::vector<Late> late_;
  std::size_t size_ = 0;
};

}  // namespace nybble::openvino
