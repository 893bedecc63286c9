#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/thread_pool.h"
#include "quant/dense.h"
#include "quant/encoding.h"
#include "quant/row_source.h"

namespace nybble {

// A lazy handle to one matrix of a checkpoint: nothing is read until pack(). Copies share their
// state, so a tied embedding and head are packed once.
class Weight {
 public:
  using Backing = nybble::Backing;

  Weight(std::string name, SharedRows source);
  Weight(std::string name, const DenseMatrix& source, Backing backing);
  Weight(std::string name, const PackedMatrix& source, Backing backing);

  const std::string& name() const;
  int rows() const;
  int columns() const;
  bool same_as(const Weight& other) const { return state_ == other.state_; }

  // The matrix as the file has it. take_rows() makes the source of another Weight from it.
  SharedRows source() const;
  // Puts another of the same shape in its place, for every copy of this handle, and takes on its
  // encoding. This is how codes that were chosen elsewhere get in.
  void set_source(SharedRows source) const;

  // The encoding in the file, if the file holds a quantized or a packed matrix.
  std::optional<Encoding> stored_encoding() const;
  // Whether pack() uses the source's own bytes, and so takes no memory and no time.
  bool is_mapped() const;

  // What pack() gives: until set, the stored encoding, or the one that holds the floats exactly.
  Encoding encoding() const;
  void set_encoding(Encoding encoding) const;
  std::size_t packed_bytes() const { return nybble::packed_bytes(encoding(), rows(), columns()); }

  // How much each column's squared error counts when pack() quantizes; empty for all alike.
  void set_importance(std::vector<float> importance) const;

  // What pack() applies when it quantizes to integers. Scales that depend on weights are filled in
  // by `prepare`, which pack() calls first, so that planning reads nothing.
  void set_transform(SharedTransform transform,
                     std::function<void(ThreadPool&)> prepare = {}) const;
  // That of pack()'s result; null if none. Its scales are final only after pack().
  SharedTransform transform() const;

  // Quantizes on all the pool's threads. Codes that are in encoding() already are only interleaved,
  // or mapped. The result lives as long as any copy of this handle, or until unpack(). Throws if a
  // value is not finite or is beyond the encoding's range.
  PackedMatrix pack(ThreadPool& pool) const;

  // Makes pack() put these side by side in one allocation. Apart, matrices of under 2 MB would get
  // no huge pages.
  static void allocate_together(std::span<const Weight> weights);

  // Frees what pack() made, so that a conversion holds one matrix at a time.
  void unpack() const;

  // After pack(): makes its result the source, so that the first source is never read again.
  void drop_source() const;

  // For a table that is only looked up: back ends then call read_source_row() and never pack().
  void leave_on_disk() const;
  bool on_disk() const;

  // A row as the file has it, before any quantization of ours. Safe from any thread.
  void read_source_row(int row, std::span<float> out) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace nybble
