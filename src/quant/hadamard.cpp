#include "quant/hadamard.h"

#include <array>
#include <cstddef>

#include "quant/encoding.h"

namespace nybble {
namespace {

// Each pass combines neighbours and moves the sums to the lower half. After five, the values are
// back in their order, and every pass is the same loop, which compilers vectorize.
void portable_hadamard(std::span<float> values) {
  constexpr int kHalf = kBlockColumns / 2;
  const auto pass = [](const float* in, float* out) {
    for (int i = 0; i < kHalf; ++i) {
      const float a = in[2 * i];
      const float b = in[2 * i + 1];
      out[i] = a + b;
      out[kHalf + i] = a - b;
    }
  };
  for (std::size_t first = 0; first + kBlockColumns <= values.size(); first += kBlockColumns) {
    std::array<float, kBlockColumns> odd;
    std::array<float, kBlockColumns> even;
    pass(&values[first], odd.data());
    for (int twice = 0; twice < 2; ++twice) {
      pass(odd.data(), even.data());
      pass(even.data(), odd.data());
    }
    for (int i = 0; i < kBlockColumns; ++i) values[first + i] = odd[i] * kHadamardGain;
  }
}

}  // namespace

#if defined(NYBBLE_X86)
void avx2_hadamard_blocks(float* values, std::size_t blocks, float gain);
#endif

Hadamard hadamard_for([[maybe_unused]] Isa isa) {
#if defined(NYBBLE_X86)
  if (isa != Isa::portable) {
    return [](std::span<float> values) {
      avx2_hadamard_blocks(values.data(), values.size() / kBlockColumns, kHadamardGain);
    };
  }
#endif
  return portable_hadamard;
}

}  // namespace nybble
