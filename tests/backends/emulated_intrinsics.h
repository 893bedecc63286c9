#pragma once

// Stands in for <immintrin.h>, so that the VNNI traits compile and run on any AVX2 processor.

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>
#include <simde/x86/fma.h>

// What older releases of SIMDe lack. The AVX-VNNI instruction is AVX-512's in a shorter encoding.
#undef _mm256_dpbusd_avx_epi32
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32

#if !defined(_mm512_cvtph_ps) || !defined(_mm512_cvtepi32_ps) || !defined(_mm512_cvtepu16_epi32)
namespace {

inline __m512i from_halves(__m256i low, __m256i high) {
  return _mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
}

inline __m512 from_halves(__m256 low, __m256 high) {
  return _mm512_castsi512_ps(from_halves(_mm256_castps_si256(low), _mm256_castps_si256(high)));
}

}  // namespace

#undef _mm512_cvtph_ps
#undef _mm512_cvtepi32_ps
#undef _mm512_cvtepu16_epi32
#define NYBBLE_BY_HALVES(convert, extract, x) \
  from_halves(convert(extract(x, 0)), convert(extract(x, 1)))
#define _mm512_cvtph_ps(x) NYBBLE_BY_HALVES(_mm256_cvtph_ps, _mm256_extracti128_si256, x)
#define _mm512_cvtepi32_ps(x) NYBBLE_BY_HALVES(_mm256_cvtepi32_ps, _mm512_extracti64x4_epi64, x)
#define _mm512_cvtepu16_epi32(x) \
  NYBBLE_BY_HALVES(_mm256_cvtepu16_epi32, _mm256_extracti128_si256, x)
#endif

#if !defined(_mm512_srai_epi32)
#define _mm512_srai_epi32(x, by)                                                      \
  _mm512_inserti64x4(                                                                 \
      _mm512_castsi256_si512(_mm256_srai_epi32(_mm512_extracti64x4_epi64(x, 0), by)), \
      _mm256_srai_epi32(_mm512_extracti64x4_epi64(x, 1), by), 1)
#endif
