#include "checkpoint/computed_rows.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>

#include "base/checked.h"

namespace nybble {
namespace {

class ComputedRows final : public RowSource {
 public:
  ComputedRows(int rows, int columns, Encoding encoding, RowReader read, SharedRows origin)
      : RowSource(rows, columns, encoding), read_(std::move(read)), origin_(std::move(origin)) {}

  void read_row(int row, std::span<float> out) const override { read_(row, out); }

  void release(int first, int count) const override {
    if (origin_) origin_->release(first, count);
  }

 private:
  RowReader read_;
  SharedRows origin_;
};

class StackedRows final : public RowSource {
 public:
  StackedRows(int rows, Encoding encoding, std::vector<SharedRows> parts)
      : RowSource(rows, parts.front()->columns(), encoding, parts.front()->transform()),
        parts_(std::move(parts)) {}

  void read_row(int row, std::span<float> out) const override {
    const RowSource& part = find(row);
    part.read_row(row, out);
  }

  void read_codes(int row, CodedRow& out) const override {
    const RowSource& part = find(row);
    part.read_codes(row, out);
  }

  bool dequantized() const override { return parts_.front()->dequantized(); }

  void release(int first, int count) const override {
    for (const SharedRows& part : parts_) {
      const int begin = std::max(first, 0);
      const int end = std::min(first + count, part->rows());
      if (begin < end) part->release(begin, end - begin);
      first -= part->rows();
    }
  }

 private:
  // Makes `row` an index into the part.
  const RowSource& find(int& row) const {
    auto part = parts_.begin();
    for (; row >= (*part)->rows(); ++part) row -= (*part)->rows();
    return **part;
  }

  std::vector<SharedRows> parts_;
};

// Null unless the matrix is floats with contiguous rows.
const std::byte* row_bytes(const RowSource& source, int row) {
  const DenseMatrix* dense = source.dense();
  return dense != nullptr && dense->column_stride == 1 ? some_rows(*dense, row, 1).data : nullptr;
}

bool same_bytes(const RowSource& first, const RowSource& second, int row) {
  const std::byte* a = row_bytes(first, row);
  const std::byte* b = row_bytes(second, row);
  if (a == nullptr || b == nullptr || first.encoding() != second.encoding()) return false;
  return a == b || std::memcmp(a, b, first.columns() * float_bytes(first.dense()->type)) == 0;
}

}  // namespace

SharedRows computed_rows(int rows, int columns, RowReader read, SharedRows origin,
                         Encoding encoding) {
  return std::make_shared<ComputedRows>(rows, columns, encoding, std::move(read),
                                        std::move(origin));
}

SharedRows mapped_rows(const SharedRows& source, int columns,
                       std::function<void(std::span<const float>, std::span<float>)> map,
                       Encoding encoding) {
  auto read = [source, map = std::move(map)](int row, std::span<float> out) {
    std::vector<float> stored(source->columns());
    source->read_row(row, stored);
    map(stored, out);
  };
  return computed_rows(source->rows(), columns, std::move(read), source, encoding);
}

SharedRows owned_rows(std::vector<float> values, int rows) {
  const std::size_t columns = values.size() / rows;
  const auto owner = std::make_shared<const std::vector<float>>(std::move(values));
  const std::byte* data = std::as_bytes(std::span(*owner)).data();
  return rows_of(DenseMatrix{FloatType::f32, rows, static_cast<int>(columns), data, columns},
                 {owner});
}

SharedRows stack_rows(std::vector<SharedRows> parts) {
  if (parts.size() == 1) return parts.front();
  Encoding encoding = parts.front()->encoding();
  int rows = 0;
  for (const SharedRows& part : parts) {
    rows += part->rows();
    if (!same_transform(part->transform().get(), parts.front()->transform().get())) return nullptr;
    if (part->encoding() == encoding) continue;
    if (is_quantized(encoding) || is_quantized(part->encoding())) return nullptr;
    encoding = Encoding::f32;
  }
  return std::make_shared<StackedRows>(rows, encoding, std::move(parts));
}

std::vector<float> read_floats(const RowSource& source) {
  const std::size_t columns = source.columns();
  std::vector<float> values(source.rows() * columns);
  for (int row = 0; row < source.rows(); ++row) {
    source.read_row(row, std::span(values).subspan(row * columns, columns));
  }
  source.release(0, source.rows());
  return values;
}

bool same_values(const RowSource& first, const RowSource& second) {
  std::vector<float> a(first.columns());
  std::vector<float> b(a.size());
  // In slices, so that hundreds of megabytes of embeddings are never resident at once.
  constexpr int kSliceElements = 1 << 22;
  const int slice_rows = divide_up(kSliceElements, first.columns());
  bool same = true;
  for (int begin = 0; same && begin < first.rows(); begin += slice_rows) {
    const int count = std::min(slice_rows, first.rows() - begin);
    for (int row = begin; same && row < begin + count; ++row) {
      if (same_bytes(first, second, row)) continue;
      first.read_row(row, a);
      second.read_row(row, b);
      same = a == b;
    }
    first.release(begin, count);
    second.release(begin, count);
  }
  return same;
}

}  // namespace nybble
