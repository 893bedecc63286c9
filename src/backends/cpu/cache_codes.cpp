#include "backends/cpu/cache_codes.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/half.h"
#include "base/unaligned.h"
#include "quant/encoding.h"
#include "quant/hadamard.h"

namespace nybble::cpu {
namespace {

// Without these, a head whose channels are all alike would end up in a single one.
constexpr std::array<float, 64> kChannelSigns = [] {
  std::array<float, 64> signs{};
  for (std::size_t i = 0; i < signs.size(); ++i) {
    signs[i] = (0x9E3779B97F4A7C15U >> i & 1U) != 0 ? -1 : 1;
  }
  return signs;
}();

void flip_signs(float* values, int count) {
  for (int first = 0; first < count; first += 16) {
    const float* signs = &kChannelSigns[first % 64];
#pragma omp simd
    for (int i = 0; i < 16; ++i) values[first + i] *= signs[i];
  }
}

// The orthonormal Hadamard transform, which is its own inverse, of a power of two from 16 up.
void hadamard_of_head(float* values, int count) {
  constexpr float kRootHalf = 0.707106781F;
  static const Hadamard of_blocks = hadamard_for(preferred_isa());
  if (count < kBlockColumns) {  // followed by zeros, it comes out twice
    std::array<float, kBlockColumns> block{};
    std::copy_n(values, count, block.begin());
    of_blocks(block);
    for (int i = 0; i < count; ++i) values[i] = block[i] * (2 * kRootHalf);
    return;
  }
  of_blocks({values, static_cast<std::size_t>(count)});
  for (int distance = kBlockColumns; distance < count; distance *= 2) {
    for (float* low = values; low < values + count; low += 2 * distance) {
#pragma omp simd
      for (int i = 0; i < distance; ++i) {
        const float high = low[distance + i];
        low[distance + i] = (low[i] - high) * kRootHalf;
        low[i] = (low[i] + high) * kRootHalf;
      }
    }
  }
}

int hadamard_size(int padded) {
  return static_cast<int>(std::bit_floor(static_cast<unsigned>(padded)));
}

// One slot's share of a plane of keys or of values; see cache_layout.h.
class SlotBytes {
 public:
  enum class Plane : std::uint8_t { keys, values };

  SlotBytes(const HeadCache& cache, Plane plane, CacheSlot slot)
      : cache_(cache),
        start_((plane == Plane::keys ? cache.keys : cache.values) + slot.page * cache.page_bytes),
        slot_(slot.index) {
    const bool keys = plane == Plane::keys;
    const std::size_t block = slot_ / 16;
    const std::size_t lane = slot_ % 16;
    if (cache.type == CacheType::int8 || cache.type == CacheType::int4) {
      first_ = start_ + block * tiles_across(cache.type, cache.head_size) * kTileBytes +
               (keys ? 4 * lane : lane / 4 * kTileStepBytes + lane % 4);
      strides_ = {keys ? 1U : 4U, keys ? kTileStepBytes : 16, kTileBytes};
    } else if (keys) {
      first_ = start_ + (block * channels() * 16 + lane) * width();
      strides_ = {16 * width(), 64 * width(), 256 * width()};
    } else {
      first_ = start_ + slot_ * 16 * width();
      strides_ = {width(), 4 * width(), kPageTokens * 16 * width()};
    }
  }

  // Mixing spreads a head over its padding too.
  int channels() const {
    return is_quantized(cache_.type) ? padded_head(cache_.head_size) : cache_.head_size;
  }
  std::size_t width() const {
    return cache_.type == CacheType::f32 ? 4 : cache_.type == CacheType::f16 ? 2 : 1;
  }

  std::byte* element(unsigned channel) const {
    const unsigned block = channel / (cache_.type == CacheType::int4 ? 32 : 16);
    return first_ + channel % 4 * strides_[0] + channel / 4 % 4 * strides_[1] + block * strides_[2];
  }
  std::byte* scale() const {
    return start_ + element_bytes(cache_.type, cache_.head_size) + 2 * slot_;
  }
  std::byte* exact(std::size_t index) const {
    return start_ + value_plane_bytes(cache_.type, cache_.head_size) +
           2 * ((slot_ / 16 * cache_.exact + index) * 16 + slot_ % 16);
  }

  // `values` are mixed.
  void encode(const float* values) const {
    if (cache_.type == CacheType::int4) return encode_nibbles(values);
    const bool integers = cache_.type == CacheType::int8;
    const int count = channels();
    const float top = integers ? 127 : from_half(fp8_as_half(127));
    float largest = 0;
#pragma omp simd reduction(max : largest)
    for (int i = 0; i < count; ++i) largest = std::max(largest, std::fabs(values[i]));
    const float step = store_scale(largest / top);
    const float inverse = largest > 1e-30F ? 1 / step : 0;
    for (int first = 0; first < count; first += 16) {
      const float* x = values + first;
      Codes codes;
      // A scale that was rounded down takes the largest value just past the top.
      if (integers) {
#pragma omp simd
        for (int i = 0; i < 16; ++i)
          codes[i] = std::clamp(nearest_integer(x[i] * inverse), -127, 127);
      } else {
#pragma omp simd
        for (int i = 0; i < 16; ++i) codes[i] = nearest_fp8(x[i] * inverse);
      }
      scatter(codes, first);
    }
  }

  // Gives mixed values if the type is quantized.
  void decode(float* out) const {
    const float step =
        is_quantized(cache_.type) ? from_bfloat(load_unaligned<std::uint16_t>(scale())) : 1;
    for (int i = 0; i < channels(); ++i) out[i] = level(i) * step;
  }

 private:
  using Codes = std::array<int, 16>;

  static int nearest_integer(float x) {
    constexpr float kRounder = 12582912;  // leaves the integer in the low bits
    return std::bit_cast<int>(x + kRounder) - std::bit_cast<int>(kRounder);
  }
  static int nearest_fp8(float x) {
    const int half = to_half(x);
    const int magnitude = ((half & 0x7FFF) + (1 << (kFp8Shift - 1))) >> kFp8Shift;
    return (half >> 8 & 0x80) | (magnitude < 127 ? magnitude : 127);
  }
  static int nibble_shift(int channel) { return channel / 16 % 2 * 4; }

  // Writes the bytes of the 16 channels from `first`.
  void scatter(const Codes& codes, int first) const {
    const std::size_t one = strides_[0];
    const std::size_t four = strides_[1];
    std::byte* to = element(first);
    for (int i = 0; i < 16; i += 4, to += four) {
      for (int k = 0; k < 4; ++k) to[k * one] = static_cast<std::byte>(codes[i + k]);
    }
  }

  float store_scale(float step) const {
    store_unaligned(scale(), to_bfloat(step));
    return from_bfloat(to_bfloat(step));
  }

  // The levels are laid over the values by their spread. The scale then makes the product of the
  // codes with the values themselves right, so that scores do not shrink.
  void encode_nibbles(const float* values) const {
    constexpr float kLevelsPerDeviation = 46.5F;
    const int count = channels();
    float energy = 0;
#pragma omp simd reduction(+ : energy)
    for (int i = 0; i < count; ++i) energy += values[i] * values[i];
    const float inverse =
        energy > 1e-30F ? kLevelsPerDeviation / std::sqrt(energy / static_cast<float>(count)) : 0;
    float overlap = 0;
    Codes both{};
    for (int first = 0; first < count; first += 16) {
      const float* x = values + first;
      Codes above{};
      for (int k = 0; k < 15; ++k) {
        const float border = static_cast<float>(kNibbleLevels[k] + kNibbleLevels[k + 1]) / 2;
#pragma omp simd
        for (int i = 0; i < 16; ++i) above[i] += x[i] * inverse > border ? 1 : 0;
      }
      for (int i = 0; i < 16; ++i) {
        overlap += x[i] * static_cast<float>(kNibbleLevels[above[i]]);
        both[i] = nibble_shift(first) == 0 ? above[i] : both[i] | above[i] << 4;
      }
      scatter(both, first);
    }
    store_scale(inverse > 0 ? energy / overlap : 0);
  }

  float level(int channel) const {
    const std::byte* at = element(channel);
    switch (cache_.type) {
      case CacheType::f32:
        return load_unaligned<float>(at);
      case CacheType::f16:
        return from_half(load_unaligned<std::uint16_t>(at));
      case CacheType::fp8:
        return from_half(fp8_as_half(load_unaligned<std::int8_t>(at)));
      case CacheType::int8:
        return load_unaligned<std::int8_t>(at);
      case CacheType::int4:
        break;
    }
    return kNibbleLevels[std::to_integer<int>(*at) >> nibble_shift(channel) & 15];
  }

  const HeadCache& cache_;
  std::byte* start_;
  std::size_t slot_;
  std::byte* first_ = nullptr;            // channel 0
  std::array<std::size_t, 3> strides_{};  // of one channel, of four, and of a block of them
};

// Pads a head, and keeps it within f16's range, as that cache does. False if it was not finite.
bool take_head(const float* head, int size, float* out) {
  float zeros = 0;  // zero times an infinity or a NaN is not zero
#pragma omp simd reduction(+ : zeros)
  for (int i = 0; i < size; ++i) {
    zeros += head[i] * 0;
    const float low = head[i] > -kMaxHalf ? head[i] : -kMaxHalf;
    out[i] = low < kMaxHalf ? low : kMaxHalf;
  }
  std::fill(out + size, out + padded_head(size), 0.0F);
  return zeros == 0;
}

}  // namespace

// A size that is no power of two takes two transforms that overlap.
void mix_channels(float* values, int head_size) {
  const int padded = padded_head(head_size);
  const int size = hadamard_size(padded);
  flip_signs(values, padded);
  hadamard_of_head(values, size);
  if (size < padded) hadamard_of_head(values + padded - size, size);
}

void unmix_channels(float* values, int head_size) {
  const int padded = padded_head(head_size);
  const int size = hadamard_size(padded);
  if (size < padded) hadamard_of_head(values + padded - size, size);
  hadamard_of_head(values, size);
  flip_signs(values, padded);
}

bool mix_without_exact(const HeadCache& cache, const float* head, float* out) {
  const bool finite = take_head(head, cache.head_size, out);
  for (int i = 0; i < cache.exact; ++i) out[cache.exact_channels[i]] = 0;
  mix_channels(out, cache.head_size);
  return finite;
}

bool encode_slot(const HeadCache& cache, CacheSlot slot, const float* key, const float* value,
                 float* scratch) {
  const SlotBytes keys(cache, SlotBytes::Plane::keys, slot);
  const bool finite_key = mix_without_exact(cache, key, scratch);
  keys.encode(scratch);
  for (int i = 0; i < cache.exact; ++i) {
    store_unaligned(keys.exact(i), to_half(key[cache.exact_channels[i]]));
  }
  const bool finite_value = take_head(value, cache.head_size, scratch);
  mix_channels(scratch, cache.head_size);
  SlotBytes(cache, SlotBytes::Plane::values, slot).encode(scratch);
  return finite_key && finite_value;
}

void decode_key(const HeadCache& cache, CacheSlot slot, float* out) {
  const SlotBytes keys(cache, SlotBytes::Plane::keys, slot);
  keys.decode(out);
  if (is_quantized(cache.type)) unmix_channels(out, cache.head_size);
  for (int i = 0; i < cache.exact; ++i) {
    out[cache.exact_channels[i]] = from_half(load_unaligned<std::uint16_t>(keys.exact(i)));
  }
}

void decode_value(const HeadCache& cache, CacheSlot slot, float* out) {
  SlotBytes(cache, SlotBytes::Plane::values, slot).decode(out);
  if (is_quantized(cache.type)) unmix_channels(out, cache.head_size);
}

void copy_slot(const HeadCache& cache, CacheSlot from, CacheSlot to) {
  for (const auto plane : {SlotBytes::Plane::keys, SlotBytes::Plane::values}) {
    const SlotBytes source(cache, plane, from);
    const SlotBytes target(cache, plane, to);
    for (int i = 0; i < source.channels(); ++i) {
      std::memmove(target.element(i), source.element(i), source.width());
    }
    if (is_quantized(cache.type)) std::memmove(target.scale(), source.scale(), 2);
    for (int i = 0; plane == SlotBytes::Plane::keys && i < cache.exact; ++i) {
      std::memmove(target.exact(i), source.exact(i), 2);
    }
  }
}

}  // namespace nybble::cpu
