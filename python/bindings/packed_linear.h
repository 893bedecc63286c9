#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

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

// The matrices from which `auto` guesses how large each input of a layer is. With none, it only
// rotates the inputs.
struct InputHints {
  std::optional<TensorView> guide;  // after a norm: the values' or `up` matrix, which reads it too
  std::vector<TensorView> factors;  // or those whose outputs are the layer's hidden units
};

// Immutable, and safe from several threads. It keeps no reference to what it was made from.
class PackedLinear {
 public:
  // `weight` is outputs x inputs. A group size of 0 takes the type's own.
  static PackedLinear quantize(const TensorView& weight, std::string_view low_bit, int group_size,
                               LinearWorkers& workers, const InputHints& hints = {});
  static PackedLinear from_bytes(std::span<const std::byte> bytes, std::string_view low_bit,
                                 int outputs, int inputs, SharedTransform transform = {});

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
