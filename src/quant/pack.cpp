#include "quant/pack.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/checked.h"
#include "base/throwing_loop.h"
#include "quant/quantize.h"

namespace nybble {
namespace {

// A thread gives source pages back after this many weights, so a load never holds a float tensor.
constexpr int kWeightsPerTask = 1 << 20;

[[noreturn]] void reject_damage(std::string_view name) {
  fail(ErrorKind::bad_file, "tensor {} holds a value that is not finite; the weights are damaged",
       name);
}

struct Packing {
  void interleave(int first, int end) const {
    CodedRow coded(encoding, source.columns());
    for (int row = first; row < end; ++row) {
      source.read_codes(row, coded);
      if (!pack_row(coded, row, out)) reject_damage(name);
    }
  }

  DenseMatrix floats_of(int first, int count, std::vector<float>& decoded) const {
    if (source.dense() != nullptr) return some_rows(*source.dense(), first, count);
    const std::size_t columns = source.columns();
    decoded.resize(kPanelRows * columns);
    for (int r = 0; r < count; ++r) {
      source.read_row(first + r, std::span(decoded).subspan(r * columns, columns));
    }
    return {.rows = count,
            .columns = source.columns(),
            .data = std::as_bytes(std::span(decoded)).data(),
            .row_stride = columns};
  }

  void quantize(int first, int end, std::vector<float>& decoded) const {
    const float limit = largest_weight(encoding);
    for (int row = first; row < end; row += kPanelRows) {
      const float largest =
          quantize_panel(floats_of(row, std::min(kPanelRows, end - row), decoded), encoding,
                         importance, out + packed_bytes(encoding, row, source.columns()));
      if (!std::isfinite(largest)) reject_damage(name);
      if (largest > limit) {
        fail(ErrorKind::unsupported,
             "tensor {} holds {}, which is beyond {}; use the low-bit type f32", name, largest,
             encoding_name(encoding));
      }
    }
  }

  std::string_view name;
  const RowSource& source;
  Encoding encoding;
  const float* importance;
  std::byte* out;
  PanelQuantizer quantize_panel = panel_quantizer(preferred_isa());
};

}  // namespace

void pack_matrix(std::string_view name, const RowSource& source, Encoding encoding,
                 std::span<const float> importance, ThreadPool& pool, std::byte* out) {
  const Packing packing{name, source, encoding, importance.empty() ? nullptr : importance.data(),
                        out};
  const int rows = source.rows();
  const int panels_in_budget = kWeightsPerTask / kPanelRows / source.columns();
  const int panels_per_share = divide_up(rows, 4 * kPanelRows * pool.threads());
  const int task_rows = kPanelRows * std::max(1, std::min(panels_in_budget, panels_per_share));
  std::vector<std::vector<float>> decoded(pool.threads());
  for_each_throwing(pool, divide_up(rows, task_rows), [&](int task, int thread) {
    const int first = task * task_rows;
    const int count = std::min(task_rows, rows - first);
    if (is_quantized(encoding) && source.encoding() == encoding) {
      packing.interleave(first, first + count);
    } else {
      packing.quantize(first, first + count, decoded[thread]);
    }
    source.release(first, count);
  });
  source.release(0, rows);
}

}  // namespace nybble
