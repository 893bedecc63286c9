#if defined(NYBBLE_X86)

#include <immintrin.h>

#include <cstddef>

namespace nybble {
namespace {

// The passes at distances 1, 2 and 4: the upper value of each pair takes the difference.
__m256 mix_lanes(__m256 x) {
  const auto pass = [&](__m256 partners, __m256 signs) {
    x = _mm256_add_ps(partners, _mm256_xor_ps(x, signs));
  };
  constexpr float kSign = -0.0F;
  pass(_mm256_permute_ps(x, 0xB1), _mm256_setr_ps(0, kSign, 0, kSign, 0, kSign, 0, kSign));
  pass(_mm256_permute_ps(x, 0x4E), _mm256_setr_ps(0, 0, kSign, kSign, 0, 0, kSign, kSign));
  pass(_mm256_permute2f128_ps(x, x, 1), _mm256_setr_ps(0, 0, 0, 0, kSign, kSign, kSign, kSign));
  return x;
}

}  // namespace

void avx2_hadamard_blocks(float* values, std::size_t blocks, float gain) {
  for (; blocks > 0; --blocks, values += 32) {
    const auto load = [&](int first) { return mix_lanes(_mm256_loadu_ps(values + first)); };
    const auto store = [&](int first, __m256 x) {
      _mm256_storeu_ps(values + first, _mm256_mul_ps(x, _mm256_set1_ps(gain)));
    };
    const __m256 a = load(0);
    const __m256 b = load(8);
    const __m256 c = load(16);
    const __m256 d = load(24);
    const __m256 low_sum = _mm256_add_ps(a, b);
    const __m256 low_difference = _mm256_sub_ps(a, b);
    const __m256 high_sum = _mm256_add_ps(c, d);
    const __m256 high_difference = _mm256_sub_ps(c, d);
    store(0, _mm256_add_ps(low_sum, high_sum));
    store(8, _mm256_add_ps(low_difference, high_difference));
    store(16, _mm256_sub_ps(low_sum, high_sum));
    store(24, _mm256_sub_ps(low_difference, high_difference));
  }
}

}  // namespace nybble

#endif
