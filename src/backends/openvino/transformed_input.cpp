#include "backends/openvino/transformed_input.h"

#include <bit>
#include <span>
#include <vector>

#include "quant/hadamard.h"
#include "quant/input_transform.h"

namespace nybble::openvino {
namespace {

using Value = Ir::Value;

// The Hadamard matrix of ones and minus ones.
Value signs(Ir& ir) {
  std::vector<float> values;
  for (unsigned row = 0; row < kBlockColumns; ++row) {
    for (unsigned column = 0; column < kBlockColumns; ++column) {
      values.push_back(std::popcount(row & column) % 2 == 0 ? 1 : -1);
    }
  }
  return ir.floats(values, {kBlockColumns, kBlockColumns});
}

Value mix_blocks(Ir& ir, Value x, int mixed, int columns) {
  const auto reshape = [&](Value value, int width) {
    return ir.op("Reshape", 1, {value, ir.integers({1, -1, width})}, R"(special_zero="true")");
  };
  const Value blocks = reshape(mixed == columns ? x : ir.columns(x, 0, mixed), kBlockColumns);
  const Value whole = reshape(
      ir.op("MatMul", 1, {blocks, signs(ir)}, R"(transpose_a="false" transpose_b="true")"), mixed);
  if (mixed == columns) return whole;
  return ir.op("Concat", 1, {whole, ir.columns(x, mixed, columns)}, R"(axis="2")");
}

}  // namespace

Value transformed_input(Ir& ir, Value x, const Weight& weight) {
  const SharedTransform transform = weight.transform();
  const int columns = weight.columns();
  const int mixed = transform->hadamard ? columns / kBlockColumns * kBlockColumns : 0;
  if (!transform->order.empty()) {
    const Value order = ir.integers({transform->order.begin(), transform->order.end()});
    x = ir.op("Gather", 8, {x, order, ir.integers({2})}, R"(batch_dims="0")");
  }
  if (mixed == 0 && transform->scales.empty()) return x;

  // The Hadamard matrix's gain joins the scales, so that a large input stays within f16.
  const Value scales = ir.late_floats({1, 1, columns}, [=](std::span<float> out) {
    for (int i = 0; i < columns; ++i) {
      out[i] =
          (transform->scales.empty() ? 1 : transform->scales[i]) * (i < mixed ? kHadamardGain : 1);
    }
  });
  x = ir.op("Multiply", 1, {x, scales}, R"(auto_broadcast="numpy")");
  return mixed > 0 ? mix_blocks(ir, x, mixed, columns) : x;
}

}  // namespace nybble::openvino
