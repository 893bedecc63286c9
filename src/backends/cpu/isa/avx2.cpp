#include "backends/cpu/isa/x86.h"

namespace nybble::cpu {
namespace {

// Spelled out, because from the intrinsic g++ regroups the sums and copies registers about.
NYBBLE_INLINE __m256i add_halves(__m256i sum, __m256i products) {
#if defined(__GNUC__)
  asm volatile("vpaddw %1, %0, %0" : "+x"(sum) : "x"(products));
  return sum;
#else
  return _mm256_add_epi16(sum, products);
#endif
}

// A lane is two 16-bit sums, which may wrap on the way but end within 16 x 16 x 127, or 8 x 32 x
// 127 for half a block. So all that is under one scale adds up before anything is widened.
struct NarrowDot {
  using Sum = __m256i;
  static NYBBLE_INLINE Sum start(std::int32_t offset) { return _mm256_set1_epi32(offset); }
  static NYBBLE_INLINE Sum first(__m256i weights, __m256i four) {
    __m256i products = _mm256_maddubs_epi16(weights, four);
    conceal_register(products);
    return products;
  }
  static NYBBLE_INLINE Sum add(Sum sum, __m256i weights, __m256i four) {
    return add_halves(sum, _mm256_maddubs_epi16(weights, four));
  }
  // Both multiplies before both adds: on Zen 3 that spreads them over the pipes 3% better.
  static NYBBLE_INLINE void add_panel(Sum (&sums)[2], const __m256i (&weights)[2], __m256i four) {
    __m256i first = _mm256_maddubs_epi16(weights[0], four);
    conceal_register(first);
    __m256i second = _mm256_maddubs_epi16(weights[1], four);
    conceal_register(second);
    sums[0] = add_halves(sums[0], first);
    sums[1] = add_halves(sums[1], second);
  }
  static NYBBLE_INLINE __m256 finish(Sum sum) {
    return _mm256_cvtepi32_ps(_mm256_madd_epi16(sum, _mm256_set1_epi16(1)));
  }
};

// One operand must be unsigned, so the weights' signs move onto the activations.
struct ByteDot {
  using Sum = __m256i;
  static NYBBLE_INLINE Sum start(std::int32_t /*offset*/) { return _mm256_setzero_si256(); }
  static NYBBLE_INLINE Sum add(Sum sum, __m256i weights, __m256i four) {
    const __m256i pairs =
        _mm256_maddubs_epi16(_mm256_abs_epi8(weights), _mm256_sign_epi8(four, weights));
    sum = _mm256_add_epi32(sum, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
    conceal_register(sum);
    return sum;
  }
  static NYBBLE_INLINE __m256 finish(Sum sum) { return _mm256_cvtepi32_ps(sum); }
};

struct Avx2 : Ymm {
  static constexpr Isa kIsa = Isa::avx2;

  template <bool kSigned>
  using Dot = std::conditional_t<kSigned, ByteDot, NarrowDot>;

  // Two 16-bit halves, each for the codes that its half of a lane sums.
  static NYBBLE_INLINE std::int32_t start_of(int even, int odd) {
    return static_cast<std::int32_t>(static_cast<std::uint16_t>(even) |
                                     static_cast<std::uint32_t>(odd) << 16);
  }
};

}  // namespace

const Kernels& avx2_kernels() { return instantiate_kernels<Avx2>(); }

}  // namespace nybble::cpu
