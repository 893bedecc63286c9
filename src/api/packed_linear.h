#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>

#include "api/interop.h"
#include "base/thread_pool.h"
#include "quant/weight.h"

// A linear layer on the CPU kernels, for models that run outside the engine.
namespace nybble {

namespace cpu {
struct Kernels;
class ProductRunner;
}  // namespace cpu

// The threads and scratch memory that any number of layers share. Their calls take turns.
class LinearWorkers {
 public:
  explicit LinearWorkers(int threads);  // 0 takes one for each core
  LinearWorkers(const LinearWorkers&) = delete;
  LinearWorkers& operator=(const LinearWorkers&) = delete;
  ~LinearWorkers();

  // Calls work(pool) in its turn. Nothing may keep the pool.
  template <typename Work>
  void with_pool(const Work& work) {
    const std::scoped_lock lock(mutex_);
    work(std::shared_ptr<ThreadPool>(std::shared_ptr<void>(), &pool_));
  }

 private:
  friend class PackedLinear;

  const cpu::Kernels& kernels_;
  std::mutex mutex_;  // guards the rest
  ThreadPool pool_;
  std::unique_ptr<cpu::ProductRunner> runner_;
  int runner_inputs_ = 0;
};

// Immutable, and safe from several threads. It keeps no reference to what it was made from.
class PackedLinear {
 public:
  // `weight` is outputs x inputs. A group size of 0 takes the type's own.
  static PackedLinear quantize(const TensorView& weight, std::string_view low_bit, int group_size,
                               LinearWorkers& workers);
  static PackedLinear from_bytes(std::span<const std::byte> bytes, std::string_view low_bit,
                                 int outputs, int inputs);

  const PackedMatrix& matrix() const { return matrix_; }
  std::span<const std::byte> bytes() const;

  // out = in x transposed weight + bias, for any number of rows. `bias` may be empty.
  void apply(std::span<const float> in, std::span<const float> bias, std::span<float> out,
             LinearWorkers& workers) const;

 private:
  PackedLinear(const PackedMatrix& matrix, std::shared_ptr<const void> owner);

  PackedMatrix matrix_;
  std::shared_ptr<const void> owner_;
};

}  // namespace nybble
