#include "quant/row_source.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace nybble {
namespace {

class DenseRows final : public RowSource {
 public:
  DenseRows(const DenseMatrix& matrix, Backing backing)
      : RowSource(matrix.rows, matrix.columns, exact_encoding(matrix.type)),
        matrix_(matrix),
        backing_(std::move(backing)) {}

  void read_row(int row, std::span<float> out) const override { decode_row(matrix_, row, out); }
  const DenseMatrix* dense() const override { return &matrix_; }

  SharedRows view(int first, int count) const override {
    return rows_of(some_rows(matrix_, first, count), backing_);
  }

  void release(int first, int count) const override {
    // The rows of a transposed matrix share their pages.
    if (backing_.file == nullptr || (matrix_.column_stride != 1 && count != rows())) return;
    const std::size_t last =
        (count - 1) * matrix_.row_stride + (columns() - 1) * matrix_.column_stride;
    backing_.file->release(
        {some_rows(matrix_, first, count).data, (last + 1) * float_bytes(matrix_.type)});
  }

 private:
  DenseMatrix matrix_;
  Backing backing_;
};

class PackedRows final : public RowSource {
 public:
  PackedRows(const PackedMatrix& matrix, Backing backing)
      : RowSource(matrix.rows, matrix.columns, matrix.encoding, matrix.transform),
        matrix_(matrix),
        backing_(std::move(backing)) {}

  void read_row(int row, std::span<float> out) const override { decode_row(matrix_, row, out); }
  void read_codes(int row, CodedRow& out) const override { unpack_row(matrix_, row, out); }
  const PackedMatrix* packed() const override { return &matrix_; }

  SharedRows view(int first, int count) const override {
    if (first % kPanelRows != 0) return {};
    return rows_of(
        PackedMatrix{encoding(), count, columns(), panels(first, count).data(), transform()},
        backing_);
  }

  void populate() const override {
    if (backing_.file != nullptr) backing_.file->populate(panels(0, rows()));
  }

  void release(int first, int count) const override {
    if (backing_.file != nullptr) backing_.file->release(panels(first, count));
  }

 private:
  std::span<const std::byte> panels(int first, int count) const {
    return {matrix_.data + packed_bytes(encoding(), first - first % kPanelRows, columns()),
            matrix_.data + packed_bytes(encoding(), first + count, columns())};
  }

  PackedMatrix matrix_;
  Backing backing_;
};

// Row i is the source's row order[i], or with no order, first + i.
class ChosenRows final : public RowSource {
 public:
  ChosenRows(SharedRows source, int first, int count, std::vector<int> order)
      : RowSource(count, source->columns(), source->encoding(), source->transform()),
        source_(std::move(source)),
        first_(first),
        order_(std::move(order)) {}

  void read_row(int row, std::span<float> out) const override { source_->read_row(at(row), out); }
  void read_codes(int row, CodedRow& out) const override { source_->read_codes(at(row), out); }
  bool dequantized() const override { return source_->dequantized(); }

  void release(int first, int count) const override {
    if (order_.empty()) return source_->release(first_ + first, count);
    const auto [low, high] = std::ranges::minmax(std::span(order_).subspan(first, count));
    source_->release(low, high - low + 1);
  }

 private:
  int at(int row) const { return order_.empty() ? first_ + row : order_[row]; }

  SharedRows source_;
  int first_;
  std::vector<int> order_;
};

class EncodedRows final : public RowSource {
 public:
  EncodedRows(SharedRows source, SharedTransform transform)
      : RowSource(source->rows(), source->columns(), Encoding::f32),
        source_(std::move(source)),
        applied_(std::move(transform)) {}

  void read_row(int row, std::span<float> out) const override {
    source_->read_row(row, out);
    applied_->encode_row(out.first(columns()));
  }
  void release(int first, int count) const override { source_->release(first, count); }

 private:
  SharedRows source_;
  SharedTransform applied_;
};

void check_rows(const RowSource& source, int first, int count) {
  if (first >= 0 && count > 0 && count <= source.rows() - first) return;
  fail(ErrorKind::bad_file, "a matrix of {} rows does not have {} from row {} on", source.rows(),
       count, first);
}

}  // namespace

Encoding exact_encoding(FloatType type) {
  if (type == FloatType::f32) return Encoding::f32;
  return type == FloatType::f16 ? Encoding::fp16 : Encoding::bf16;
}

void RowSource::read_row(int row, std::span<float> out) const {
  // Kept, so that a table that stays on disk allocates for its first token only.
  thread_local CodedRow coded(encoding_, columns_);
  if (coded.encoding != encoding_ || coded.columns != columns_) coded = {encoding_, columns_};
  read_codes(row, coded);
  decode_row(coded, out);
  if (transform_) transform_->decode_row(out.first(columns_));
}

void RowSource::read_codes(int /*row*/, CodedRow& /*out*/) const {
  fail(ErrorKind::invalid_argument, "a matrix in {} has no codes", encoding_name(encoding_));
}

SharedRows rows_of(const DenseMatrix& matrix, Backing backing) {
  return std::make_shared<DenseRows>(matrix, std::move(backing));
}

SharedRows rows_of(const PackedMatrix& matrix, Backing backing) {
  return std::make_shared<PackedRows>(matrix, std::move(backing));
}

SharedRows encoded_rows(SharedRows source, SharedTransform transform) {
  return std::make_shared<EncodedRows>(std::move(source), std::move(transform));
}

SharedRows take_rows(const SharedRows& source, int first, int count) {
  check_rows(*source, first, count);
  if (SharedRows view = source->view(first, count)) return view;
  return std::make_shared<ChosenRows>(source, first, count, std::vector<int>());
}

SharedRows take_rows(const SharedRows& source, std::vector<int> order) {
  for (const int row : order) check_rows(*source, row, 1);
  const int count = static_cast<int>(order.size());
  return std::make_shared<ChosenRows>(source, 0, count, std::move(order));
}

}  // namespace nybble
