#include "backends/cpu/kv_cache.h"

#include <algorithm>
#include <cstring>
#include <type_traits>
#include <utility>

#include "base/checked.h"
#include "base/half.h"
#include "base/unaligned.h"

namespace nybble::cpu {
namespace {

// Swaps the 4 x 4 halves at `from` about their diagonal. Strides count halves.
void transpose_four(const std::uint16_t* from, std::size_t from_stride, std::uint16_t* to,
                    std::size_t to_stride) {
  const auto exchange = [](std::uint64_t& a, std::uint64_t& b, int shift, std::uint64_t mask) {
    const std::uint64_t difference = (a >> shift ^ b) & mask;
    a ^= difference << shift;
    b ^= difference;
  };
  auto a = load_unaligned<std::uint64_t>(from);
  auto b = load_unaligned<std::uint64_t>(from + from_stride);
  auto c = load_unaligned<std::uint64_t>(from + 2 * from_stride);
  auto d = load_unaligned<std::uint64_t>(from + 3 * from_stride);
  exchange(a, b, 16, 0x0000FFFF0000FFFF);
  exchange(c, d, 16, 0x0000FFFF0000FFFF);
  exchange(a, c, 32, 0x00000000FFFFFFFF);
  exchange(b, d, 32, 0x00000000FFFFFFFF);
  store_unaligned(to, a);
  store_unaligned(to + to_stride, b);
  store_unaligned(to + 2 * to_stride, c);
  store_unaligned(to + 3 * to_stride, d);
}

// Moves one head's part of a slice between the cache and the rows: out of the cache if the rows can
// be written, else into it.
template <typename Element, typename Half>
struct HeadMove {
  static constexpr bool kReads = !std::is_const_v<Half>;
  static constexpr bool kHalves = sizeof(Element) == 2;

  Element* key(int slot, int i) const { return keys + (slot / 16 * size + i) * 16 + slot % 16; }
  Element* value(int slot, int i) const {
    return values + (i / 16 * kPageTokens + slot) * 16 + i % 16;
  }

  static void move(Element* cached, Half* row) {
    if constexpr (kReads) {
      *row = kHalves ? static_cast<Half>(*cached) : to_half(*cached);
    } else {
      *cached = kHalves ? *row : static_cast<Element>(from_half(*row));
    }
  }

  void one_token(int slot, Half* key_row, Half* value_row) const {
    for (int i = 0; i < size; ++i) {
      move(key(slot, i), key_row + i);
      move(value(slot, i), value_row + i);
    }
  }

  void four_tokens(int slot, Half* key_rows, Half* value_rows) const {
    for (int i = 0; i < size; i += 4) {
      if constexpr (kReads) {
        transpose_four(key(slot, i), 16, key_rows + i, width);
      } else {
        transpose_four(key_rows + i, width, key(slot, i), 16);
      }
    }
    for (int i = 0; i < size; i += 16) {
      for (int token = 0; token < 4; ++token) {
        if constexpr (kReads) {
          std::memcpy(value_rows + token * width + i, value(slot + token, i), 32);
        } else {
          std::memcpy(value(slot + token, i), value_rows + token * width + i, 32);
        }
      }
    }
  }

  void run(const Slice& slice, Half* key_rows, Half* value_rows) const {
    for (int token = 0; token < slice.count;) {
      const int slot = slice.first + token;
      const std::size_t row = token * width;
      if constexpr (kHalves) {
        if (size % 16 == 0 && slot % 4 == 0 && token + 4 <= slice.count) {
          four_tokens(slot, key_rows + row, value_rows + row);
          token += 4;
          continue;
        }
      }
      one_token(slot, key_rows + row, value_rows + row);
      ++token;
    }
  }

  Element* keys;
  Element* values;
  int size;
  std::size_t width;
};

// The same for a quantized cache, through floats.
template <typename Half>
void move_codes(const HeadCache& cache, const Slice& slice, std::size_t width, Half* key_rows,
                Half* value_rows) {
  const int size = cache.head_size;
  std::vector<float> floats(std::size_t{3} * padded_head(size));
  float* key = floats.data();
  float* value = key + padded_head(size);
  for (int token = 0; token < slice.count; ++token) {
    const CacheSlot slot{slice.page, slice.first + token};
    Half* key_row = key_rows + token * width;
    Half* value_row = value_rows + token * width;
    if constexpr (std::is_const_v<Half>) {
      std::transform(key_row, key_row + size, key, from_half);
      std::transform(value_row, value_row + size, value, from_half);
      encode_slot(cache, slot, key, value, value + padded_head(size));
    } else {
      decode_key(cache, slot, key);
      decode_value(cache, slot, value);
      std::transform(key, key + size, key_row, to_half);
      std::transform(value, value + size, value_row, to_half);
    }
  }
}

template <typename Half>
void move_state(const KvCache& cache, int state, int heads, const Slice& slice,
                BasicStateRows<Half> rows) {
  for (int head = 0; head < heads; ++head) {
    const HeadCache place = cache.head(state, head);
    const std::size_t size = place.head_size;
    Half* key_rows = rows.keys.data() + head * size;
    Half* value_rows = rows.values.data() + head * size;
    const auto move_as = [&]<typename Element>(Element /*type*/) {
      const std::size_t page = slice.page * place.page_bytes;
      HeadMove<Element, Half>{reinterpret_cast<Element*>(place.keys + page),
                              reinterpret_cast<Element*>(place.values + page), place.head_size,
                              size * heads}
          .run(slice, key_rows, value_rows);
    };
    if (is_quantized(place.type)) {
      move_codes(place, slice, size * heads, key_rows, value_rows);
    } else {
      place.type == CacheType::f16 ? move_as(std::uint16_t{}) : move_as(float{});
    }
  }
}

}  // namespace

KvCache::KvCache(std::vector<CachedState> states, CacheType type, int pages)
    : states_(std::move(states)),
      type_(type),
      page_bytes_(bytes(states_, type, 1)),
      buffer_(bytes(states_, type, pages)) {
  std::size_t offset = 0;
  for (const CachedState& state : states_) {
    offsets_.push_back(offset);
    offset += state_bytes(state, type);
  }
}

std::size_t KvCache::bytes(const std::vector<CachedState>& states, CacheType type, int pages) {
  std::size_t page = 0;
  for (const CachedState& state : states) page += state_bytes(state, type);
  // An odd multiple of 16 KB, or one head's pages would all fall into the same cache sets. Small
  // pages would grow too much by that.
  constexpr std::size_t kSkew = 16384;
  if (page >= 8 * kSkew) page = (divide_up(page, kSkew) | 1) * kSkew;
  return checked_multiply(page, pages, "the cache");
}

std::size_t KvCache::state_bytes(const CachedState& state, CacheType type) {
  const int size = state.spec.head_size;
  return (key_plane_bytes(type, size, state.exact()) + value_plane_bytes(type, size)) *
         state.spec.heads;
}

HeadCache KvCache::head(int state, int head) const {
  const CachedState& cached = states_[state];
  const int size = cached.spec.head_size;
  const int exact = cached.exact();
  const std::size_t key_plane = key_plane_bytes(type_, size, exact);
  std::byte* keys =
      buffer_.data() + offsets_[state] + (key_plane + value_plane_bytes(type_, size)) * head;
  return {.keys = keys,
          .values = keys + key_plane,
          .page_bytes = page_bytes_,
          .head_size = size,
          .type = type_,
          .exact = exact,
          .exact_channels = cached.exact_channels.data() + static_cast<std::size_t>(head) * exact};
}

std::span<std::byte> KvCache::stored(int state, const Slice& slice) {
  if (type_ == CacheType::f16) return {};
  // What lies past the slice may be from somebody else's text.
  for (int index = 0; index < states_[state].spec.heads; ++index) {
    for (int slot = slice.count; slot < kPageTokens; ++slot) {
      copy_slot(head(state, index), {slice.page, 0}, {slice.page, slot});
    }
  }
  return {buffer_.data() + slice.page * page_bytes_ + offsets_[state],
          state_bytes(states_[state], type_)};
}

void KvCache::copy_page(PageId from, PageId to) {
  if (page_bytes_ == 0) return;  // all the states lie elsewhere
  std::memcpy(buffer_.data() + to * page_bytes_, buffer_.data() + from * page_bytes_, page_bytes_);
}

void KvCache::read(int state, const Slice& slice, StateRows out) const {
  move_state(*this, state, states_[state].spec.heads, slice, out);
}

void KvCache::write(int state, const Slice& slice, ConstStateRows in) {
  move_state(*this, state, states_[state].spec.heads, slice, in);
}

}  // namespace nybble::cpu
