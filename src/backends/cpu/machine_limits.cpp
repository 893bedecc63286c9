#include "backends/cpu/machine_limits.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstring>

#include "backends/cpu/dispatch.h"
#include "base/buffer.h"
#include "base/machine.h"

namespace nybble::cpu {
namespace {

constexpr int kTrials = 4;

// The best rate of `work`, which returns how much it did.
template <typename Work>
double best_rate(const Work& work) {
  double best = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    const auto start = std::chrono::steady_clock::now();
    const double amount = work();
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, amount / time.count());
  }
  return best;
}

double measure_multiply_adds(ThreadPool& pool, const Kernels& kernels) {
  const int rounds = kernels.isa == Isa::portable ? 4000 : 100000;
  return best_rate([&] {
    std::atomic<std::int64_t> done = 0;
    pool.for_each(64 * pool.threads(), [&](int, int) {
      std::array<float, 16> sink{};
      done += static_cast<std::int64_t>(kernels.exercise_multipliers(rounds, sink.data()));
    });
    return static_cast<double>(done);
  });
}

double measure_bandwidth(ThreadPool& pool, const Kernels& kernels) {
  constexpr std::size_t kPiece = std::size_t{4} << 20;
  // Far more than any PC's caches hold.
  const int pieces =
      static_cast<int>(std::clamp<std::size_t>(available_memory() / 4 / kPiece, 16, 256));
  const Buffer buffer(pieces * kPiece);
  // Untouched pages would all read as the system's one page of zeros.
  pool.for_each(pieces,
                [&](int piece, int) { std::memset(buffer.data() + piece * kPiece, 1, kPiece); });
  double best = 0;
  for (const int streams : {1, 4, 8}) {
    // A little short of the piece, so that the streams start in different cache sets.
    const std::size_t bytes = kPiece - 1280 * streams;
    const double rate = best_rate([&] {
      pool.for_each(pieces, [&](int piece, int) {
        std::array<float, 16> sink{};
        kernels.read_streams(buffer.data() + piece * kPiece, bytes, streams, sink.data());
      });
      return static_cast<double>(pieces * bytes);
    });
    best = std::max(best, rate);
  }
  return best;
}

}  // namespace

MachineLimits measure_limits(ThreadPool& pool, Isa isa) {
  return {.bytes_per_second = measure_bandwidth(pool, kernels_for(supported_isas().back())),
          .multiply_adds_per_second = measure_multiply_adds(pool, kernels_for(isa))};
}

}  // namespace nybble::cpu
