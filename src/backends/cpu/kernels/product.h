#pragma once

#include "backends/cpu/kernels/elementwise.h"
#include "backends/cpu/kernels/float_tile.h"
#include "backends/cpu/kernels/integer_product.h"

namespace nybble::cpu {

// The columns in one pass over float weights. For four panels that is 8 or 16 KB, which stays
// cached for all the tiles.
inline constexpr int kFloatDepth = 64;

// The columns from `first` on of the band's rows, times `depth` steps of each panel.
template <typename S>
NYBBLE_INLINE FloatTile float_tile(const Band& band, int first, int depth, float* sums, bool fresh,
                                   std::size_t ahead_step) {
  return {.a = band.floats.data + band.first_row * band.floats.stride + first,
          .a_stride = band.floats.stride,
          .depth = depth,
          .sums = sums,
          .row_stride = kLanes,
          .column_stride = static_cast<std::size_t>(band.rows) * kLanes,
          .fresh = fresh,
          .ahead_step = ahead_step};
}

template <typename S, typename Element>
NYBBLE_INLINE void multiply_band(FloatTile tile, int band_rows, const Column<Element>* panels,
                                 int count) {
  for (int left = band_rows, rows = 0; left > 0; left -= rows) {
    rows = next_tile(left, kFloatRows<S>);
    multiply_rows<S>(tile, rows, panels, count);
    tile.a += rows * tile.a_stride;
    tile.sums += rows * kLanes;
  }
}

template <typename S, typename Element>
void multiply_floats(const Unit& unit, const Band& band, int columns) {
  constexpr std::size_t kStepBytes = kLanes * sizeof(Element);
  for (int first = 0; first < columns; first += kFloatDepth) {
    Column<Element> panels[kUnitPanels];
    for (int p = 0; p < unit.count; ++p) {
      const std::byte* start = unit.panels[p] + first * kStepBytes;
      panels[p] = {reinterpret_cast<const Element*>(start), start + 1024};
    }
    const int depth = smaller(kFloatDepth, columns - first);
    multiply_band<S>(float_tile<S>(band, first, depth, unit.sums, false, kStepBytes), band.rows,
                     panels, unit.count);
  }
}

// Unscaled sums of a run of columns. More rows than one share a widened copy, which gives the same
// bits.
template <typename S, typename Element>
NYBBLE_INLINE void multiply_small_run(const FloatTile& tile, int rows, const Unit& unit,
                                      std::size_t at) {
  Column<Element> panels[kUnitPanels];
  for (int p = 0; p < unit.count; ++p) {
    panels[p] = {reinterpret_cast<const Element*>(unit.panels[p] + at), unit.panels[p] + at + 1024};
  }
  if (rows == 1) return multiply_columns<S, 1>(tile, panels, unit.count);
  alignas(64) float widened[kUnitPanels][kFloatDepth * kLanes];
  Column<float> copies[kUnitPanels];
  for (int p = 0; p < unit.count; ++p) {
    for (int k = 0; k < tile.depth; ++k) {
      Floats<S>::load(panels[p].data + k * kLanes).store(widened[p] + k * kLanes);
    }
    copies[p] = {widened[p], panels[p].ahead};
  }
  multiply_band<S>(tile, rows, copies, unit.count);
}

// 8-bit floats. Their activations stay floats.
template <typename S, typename Element>
NYBBLE_NOINLINE void multiply_small_floats(const Unit& unit, const Band& band, int columns,
                                           float unit_value) {
  using F = Floats<S>;
  alignas(64) float unscaled[kUnitPanels * kBandRows * kLanes];
  const int span_columns = unit.layout.span_blocks * kBlockColumns;
  std::size_t header = 0;
  for (int start = 0; start < columns; start += span_columns, header += unit.layout.span_bytes) {
    const int count = smaller(span_columns, columns - start);
    for (int k = 0; k < count; k += kFloatDepth) {
      const FloatTile tile =
          float_tile<S>(band, start + k, smaller(kFloatDepth, count - k), unscaled, k == 0, kLanes);
      multiply_small_run<S, Element>(tile, band.rows, unit,
                                     header + unit.layout.header_bytes + k * kLanes);
    }
    for (int p = 0, i = 0; p < unit.count; ++p) {
      const F scales =
          read_scales<S>(unit.encoding.scale, unit.panels[p] + header) * F::all(unit_value);
      for (int r = 0; r < band.rows; ++r, i += kLanes) {
        fma(F::load(unscaled + i), scales, F::load(unit.sums + i)).store(unit.sums + i);
      }
    }
  }
}

template <typename S>
NYBBLE_NOINLINE void multiply_unit(const Unit& unit, const Band& band, int columns) {
  const bool offsets = unit.encoding.offset != OffsetType::none;
  switch (unit.encoding.codes) {
    case Codes::int2:
      return multiply_integers<S, Format{2, {.offsets = true, .halves = true}}>(unit, band);
    case Codes::int3:
      return multiply_integers<S, Format{3, {.centre = 32, .halves = true}, Mapping::raised}>(unit,
                                                                                              band);
    case Codes::int4:
      return offsets ? multiply_integers<S, Format{4, {.offsets = true}}>(unit, band)
                     : multiply_symmetric<S, Format{4, {.centre = 8}}>(unit, band);
    case Codes::int5:
      return offsets ? multiply_integers<S, Format{5, {.centre = 16, .offsets = true}}>(unit, band)
                     : multiply_integers<S, Format{5, {.centre = 16}}>(unit, band);
    case Codes::int6:
      return multiply_integers<S, Format{6, {.centre = 32, .halves = true}}>(unit, band);
    case Codes::int8:
      return offsets ? multiply_integers<S, Format{8, {.centre = kSignedBytes, .offsets = true}}>(
                           unit, band)
                     : multiply_symmetric<S, Format{8, {.centre = kSignedBytes}}>(unit, band);
    case Codes::nf3:
      return multiply_integers<S, Format{3, {.centre = kSignedBytes}, Mapping::table}>(unit, band);
    case Codes::nf4:
    case Codes::iq4:
      return multiply_integers<S, Format{4, {.centre = kSignedBytes}, Mapping::table}>(unit, band);
    case Codes::e2m1:
      return multiply_integers<S, Format{4, {.centre = 16}, Mapping::table}>(unit, band);
    case Codes::e2m3:
      return multiply_integers<S, Format{6, {.centre = kSignedBytes}, Mapping::e2m3}>(unit, band);
    case Codes::e4m3:
      return multiply_small_floats<S, E4m3>(unit, band, columns, 256);
    case Codes::e5m2:
      return multiply_small_floats<S, E5m2>(unit, band, columns, 1);
    case Codes::fp16:
      return multiply_floats<S, Half>(unit, band, columns);
    case Codes::bf16:
      return multiply_floats<S, Bfloat>(unit, band, columns);
    case Codes::f32:
      return multiply_floats<S, float>(unit, band, columns);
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

template <typename S, int kMostRows>
NYBBLE_NOINLINE void multiply_and_finish(const Product& product, const Band& band, int index) {
  const PackedMatrix& weight = product.main.weight;
  const std::byte* gated = product.gated.weight.data;
  const int panels = (weight.rows + kPanelRows - 1) / kPanelRows;

  alignas(64) float sums[kUnitPanels * kMostRows * kLanes];
  Unit unit{.count = 0,
            .sums = sums,
            .encoding = weight.encoding,
            .layout = panel_layout(weight.encoding, weight.columns)};
  const std::size_t panel_bytes = unit.layout.panel_bytes;
  for (int panel = index; panel < panels; panel += product.units) {
    unit.panels[unit.count++] = weight.data + panel * panel_bytes;
    if (gated != nullptr) unit.panels[unit.count++] = gated + panel * panel_bytes;
  }
  const int filled = in_whole_tiles<S>(unit.count);
  for (int p = unit.count; p < filled; ++p) unit.panels[p] = unit.panels[0];
  std::memset(sums, 0, sizeof(float) * filled * band.rows * kLanes);

  multiply_unit<S>(unit, band, weight.columns);

  const float* next = sums;
  for (int panel = index; panel < panels; panel += product.units) {
    finish_panel<S>(product, band, panel, next);
    next += (gated != nullptr ? 2 : 1) * band.rows * kLanes;
  }
}

// On Windows a function touches each page of its frame at every call, so decoding gets a small one.
template <typename S>
void multiply(const Product& product, const Band& band, int index) {
  if (band.rows <= kFewRows) return multiply_and_finish<S, kFewRows>(product, band, index);
  multiply_and_finish<S, kBandRows>(product, band, index);
}

}  // namespace nybble::cpu
