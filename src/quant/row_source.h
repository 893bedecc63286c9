#pragma once

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "base/mapped_file.h"
#include "quant/coded_row.h"
#include "quant/dense.h"
#include "quant/encoding.h"
#include "quant/input_transform.h"

namespace nybble {

// `owner` keeps viewed bytes alive.
struct Backing {
  std::shared_ptr<const void> owner;
  const MappedFile* file = nullptr;  // set if they lie in a mapped file
};

// A matrix that is read a row at a time, when it is needed: what a file format implements. Many
// threads call it at once. It may throw.
class RowSource {
 public:
  // `encoding` holds every row exactly. If it is quantized, override read_codes(); else read_row().
  // Integer codes may have a transform.
  RowSource(int rows, int columns, Encoding encoding, SharedTransform transform = {})
      : rows_(rows), columns_(columns), encoding_(encoding), transform_(std::move(transform)) {}
  RowSource(const RowSource&) = delete;
  RowSource& operator=(const RowSource&) = delete;
  virtual ~RowSource() = default;

  int rows() const { return rows_; }
  int columns() const { return columns_; }
  Encoding encoding() const { return encoding_; }
  const SharedTransform& transform() const { return transform_; }

  // `out` has columns() elements. By default, decodes read_codes() and undoes the transform.
  virtual void read_row(int row, std::span<float> out) const;

  // `out` was made for encoding() and columns(), and may hold an earlier row.
  virtual void read_codes(int row, CodedRow& out) const;

  // These rows have been read, so their pages may go back to the system. A load says so of each run
  // of about 2 MB, and at the end of all the rows.
  virtual void release(int /*first*/, int /*count*/) const {}

  // Set if the matrix lies in memory in one of these forms, which are used without a copy.
  virtual const DenseMatrix* dense() const { return nullptr; }
  virtual const PackedMatrix* packed() const { return nullptr; }

  // Whether these floats stand for a file's codes that no encoding holds, so that quantizing them
  // would round a second time.
  virtual bool dequantized() const { return false; }

  // Makes all of packed() resident.
  virtual void populate() const {}

  // Rows `first` on as a view of their own, where the form allows one.
  virtual std::shared_ptr<const RowSource> view(int /*first*/, int /*count*/) const { return {}; }

 private:
  int rows_;
  int columns_;
  Encoding encoding_;
  SharedTransform transform_;
};

using SharedRows = std::shared_ptr<const RowSource>;

Encoding exact_encoding(FloatType type);

SharedRows rows_of(const DenseMatrix& matrix, Backing backing);
SharedRows rows_of(const PackedMatrix& matrix, Backing backing);

// The rows of `source` as the codes under `transform` should hold them, to be quantized.
SharedRows encoded_rows(SharedRows source, SharedTransform transform);

// These are exact, and read nothing. Row i of the second is row order[i] of `source`.
SharedRows take_rows(const SharedRows& source, int first, int count);
SharedRows take_rows(const SharedRows& source, std::vector<int> order);

}  // namespace nybble
