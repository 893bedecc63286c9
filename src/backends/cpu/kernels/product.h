#pragma once

#include "backends/cpu/kernels/elementwise.h"
#include "backends/cpu/kernels/float_tile.h"
#include "backends/cpu/kernels/integer_product.h"

namespace nybble::cpu {

template <typename S, typename Element>
void multiply_floats(const Unit& unit, const Band& band, int columns) {
  constexpr int kDepth = 64;  // of four panels, 8 or 16 KB: it stays cached for all the tiles
  constexpr std::size_t kStepBytes = kLanes * sizeof(Element);
  for (int first = 0; first < columns; first += kDepth) {
    Column<Element> panels[kUnitPanels];
    for (int p = 0; p < unit.count; ++p) {
      const std::byte* start = unit.panels[p] + first * kStepBytes;
      panels[p] = {reinterpret_cast<const Element*>(start), start + 1024};
    }
    for (int row = 0, rows = 0; row < band.rows; row += rows) {
      rows = next_tile(band.rows - row, kFloatRows<S>);
      const FloatTile tile{
          .a = band.floats.data + (band.first_row + row) * band.floats.stride + first,
          .a_stride = band.floats.stride,
          .depth = smaller(kDepth, columns - first),
          .sums = unit.sums + row * kLanes,
          .row_stride = kLanes,
          .column_stride = static_cast<std::size_t>(band.rows) * kLanes,
          .fresh = false,
          .ahead_step = kStepBytes};
      multiply_rows<S>(tile, rows, panels, unit.count);
    }
  }
}

// Applies the bias, activation, gate and residual to one panel's sums, and writes them out. A
// gate's other half follows its own in `sums`.
template <typename S>
void finish_panel(const Product& product, const Band& band, int panel, const float* sums) {
  using F = Floats<S>;
  const int column = panel * kLanes;
  const int count = product.main.weight.rows - column;
  const auto bias_of = [&](const Projection& projection) NYBBLE_LAMBDA {
    return projection.bias == nullptr ? F::all(0) : F::load_first(projection.bias + column, count);
  };
  const F bias = bias_of(product.main);
  const F gated_bias = bias_of(product.gated);
  for (int r = 0; r < band.rows; ++r) {
    const std::size_t row = band.first_row + r;
    F result = F::load(sums + r * kLanes) + bias;
    if (product.activated) result = activated(product.activation, result);
    if (product.gated.weight.data != nullptr) {
      result = result * (F::load(sums + (band.rows + r) * kLanes) + gated_bias);
    }
    if (product.residual.data != nullptr) {
      result = result +
               F::load_first(product.residual.data + row * product.residual.stride + column, count);
    }
    result.store_first(product.out.data + row * product.out.stride + column, count);
  }
}

template <typename S>
void multiply(const Product& product, const Band& band, int index) {
  const PackedMatrix& weight = product.main.weight;
  const std::byte* gated = product.gated.weight.data;
  const std::size_t panel_bytes = packed_bytes(weight.encoding, kPanelRows, weight.columns);
  const int panels = (weight.rows + kPanelRows - 1) / kPanelRows;
  const int blocks = (weight.columns + kBlockColumns - 1) / kBlockColumns;

  alignas(64) float sums[kUnitPanels * kBandRows * kLanes];
  Unit unit{.count = 0, .sums = sums};
  for (int panel = index; panel < panels; panel += product.units) {
    unit.panels[unit.count++] = weight.data + panel * panel_bytes;
    if (gated != nullptr) unit.panels[unit.count++] = gated + panel * panel_bytes;
  }
  std::memset(sums, 0, sizeof(float) * unit.count * band.rows * kLanes);

  const Encoding encoding = weight.encoding;
  const bool plain = encoding.group == kBlockColumns && encoding.offset == OffsetType::none;
  if (plain && encoding.codes == Codes::int4) {
    multiply_integers<S, Encoding::sym_int4>(unit, band, blocks);
  } else if (plain && encoding.codes == Codes::int8) {
    multiply_integers<S, Encoding::sym_int8>(unit, band, blocks);
  } else if (encoding.codes == Codes::fp16) {
    multiply_floats<S, Half>(unit, band, weight.columns);
  } else if (encoding.codes == Codes::bf16) {
    multiply_floats<S, Bfloat>(unit, band, weight.columns);
  } else if (encoding.codes == Codes::f32) {
    multiply_floats<S, float>(unit, band, weight.columns);
  } else {  // until the vector kernels land
    auto* decoded = new float[weight.columns];
    for (int i = 0; i < unit.count * kLanes; ++i) {
      decode_row({encoding, kLanes, weight.columns, unit.panels[i / kLanes]}, i % kLanes,
                 {decoded, decoded + weight.columns});
      for (int r = 0; r < band.rows; ++r) {
        const float* x = band.floats.data + (band.first_row + r) * band.floats.stride;
        float sum = 0;
        for (int k = 0; k < weight.columns; ++k) sum += x[k] * decoded[k];
        sums[(i / kLanes * band.rows + r) * kLanes + i % kLanes] = sum;
      }
    }
    delete[] decoded;
  }

  const float* next = sums;
  for (int panel = index; panel < panels; panel += product.units) {
    finish_panel<S>(product, band, panel, next);
    next += (gated != nullptr ? 2 : 1) * band.rows * kLanes;
  }
}

}  // namespace nybble::cpu
