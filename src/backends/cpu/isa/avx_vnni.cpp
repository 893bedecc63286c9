#include "backends/cpu/isa/x86.h"

namespace nybble::cpu {
namespace {

struct AvxVnni : Ymm {
  static constexpr Isa kIsa = Isa::avx_vnni;

  // The weights must be unsigned: signed ones get a centre of 128, and 16 times the start for 8.
  template <bool kSigned>
  struct Dot {
    using Sum = __m256i;
    static NYBBLE_INLINE Sum start(std::int32_t offset) {
      return kSigned ? _mm256_slli_epi32(_mm256_set1_epi32(offset), 4) : _mm256_set1_epi32(offset);
    }
    static NYBBLE_INLINE Sum add(Sum sum, Bytes weights, Bytes four) {
      if (kSigned) weights = _mm256_xor_si256(weights, _mm256_set1_epi8(-128));
      return _mm256_dpbusd_avx_epi32(sum, weights, four);
    }
    static NYBBLE_INLINE Float finish(Sum sum) { return _mm256_cvtepi32_ps(sum); }
  };
};

}  // namespace

const Kernels& avx_vnni_kernels() { return instantiate_kernels<AvxVnni>(); }

}  // namespace nybble::cpu
