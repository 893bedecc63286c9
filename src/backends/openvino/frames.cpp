#include "backends/openvino/frames.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "base/checked.h"
#include "base/error.h"
#include "base/half.h"
#include "base/unaligned.h"

namespace nybble::openvino {
namespace {

std::size_t bytes_per_slot(const StateSpec& spec, CacheType type) {
  return static_cast<std::size_t>(spec.heads) * spec.head_size * (type == CacheType::f16 ? 2 : 4);
}

// An infinity or a NaN has all its exponent's bits set. Without a branch, the loop vectorizes.
template <typename Bits>
bool lacks_full_exponent(std::span<const std::byte> values, Bits exponent) {
  Bits found = 0;
  const std::size_t count = values.size() / sizeof(Bits);
#pragma omp simd reduction(| : found)
  for (std::size_t i = 0; i < count; ++i) {
    const auto bits = load_unaligned<Bits>(values.data() + i * sizeof(Bits));
    found |= static_cast<Bits>((bits & exponent) == exponent);
  }
  return found == 0;
}

}  // namespace

bool all_finite(std::span<const std::byte> values, c::Element type) {
  return type == c::Element::f16 ? lacks_full_exponent<std::uint16_t>(values, 0x7C00)
                                 : lacks_full_exponent<std::uint32_t>(values, 0x7F800000);
}

Frames::Frames(const std::vector<StateSpec>& states, CacheType type, int pages,
               const std::string& device)
    : type_(type), frame_of_(pages), page_in_(pages) {
  std::iota(frame_of_.begin(), frame_of_.end(), 0);
  std::iota(page_in_.begin(), page_in_.end(), 0);
  for (std::size_t index = 0; index < 2 * states.size(); ++index) {
    Plane plane{states[index / 2], bytes_per_slot(states[index / 2], type)};
    const std::size_t size = plane.slot_bytes * kPageTokens * pages;
    if (auto shared = device.empty() ? std::nullopt : Bytes::shared_with(device, size)) {
      plane.data = shared->span().data();
      std::memset(plane.data, 0, size);
      plane.owner = std::move(*shared);
    } else {
      plane.data = plane.owner.emplace<Buffer>(size).data();
    }
    planes_.push_back(std::move(plane));
  }
}

std::size_t Frames::bytes(const std::vector<StateSpec>& states, CacheType type, int pages) {
  std::size_t page = 0;
  for (const StateSpec& spec : states) page += 2 * bytes_per_slot(spec, type) * kPageTokens;
  return checked_multiply(page, pages, "the cache");
}

c::Element Frames::element() const {
  return type_ == CacheType::f16 ? c::Element::f16 : c::Element::f32;
}

int Frames::bring_to_front(std::span<const PageId> pages, int frames) {
  int moved = 0;
  int vacant = 0;
  for (const PageId page : pages) {
    if (frame_of_[page] < frames) continue;
    while (std::ranges::binary_search(pages, page_in_[vacant])) ++vacant;
    const PageId other = page_in_[vacant];
    for (const Plane& plane : planes_) {
      std::swap_ranges(address(plane, page, 0), address(plane, page, kPageTokens),
                       address(plane, other, 0));
    }
    std::swap(page_in_[frame_of_[page]], page_in_[vacant]);
    std::swap(frame_of_[page], frame_of_[other]);
    ++moved;
  }
  return moved;
}

void Frames::store(int plane, const Slice& slice, const std::byte* rows) {
  std::memcpy(address(planes_[plane], slice.page, slice.first), rows,
              slice.count * slot_bytes(plane));
}

void Frames::copy_page(PageId from, PageId to, int count) {
  for (const Plane& plane : planes_) {
    std::memmove(address(plane, to, 0), address(plane, from, 0), count * plane.slot_bytes);
  }
}

void Frames::read(int plane, const Slice& slice, std::span<std::uint16_t> out) const {
  const std::byte* source = address(planes_[plane], slice.page, slice.first);
  const std::size_t size = slice.count * slot_bytes(plane);
  if (type_ == CacheType::f16) {
    std::memcpy(out.data(), source, size);
  } else {
    std::ranges::transform(std::span(reinterpret_cast<const float*>(source), size / 4), out.begin(),
                           to_half);
  }
}

void Frames::write(int plane, const Slice& slice, std::span<const std::uint16_t> in) {
  if (!all_finite(std::as_bytes(in), c::Element::f16)) {
    fail(ErrorKind::bad_file, "the cache of layer {} is damaged: it has values that are not finite",
         plane / 2);
  }
  std::byte* target = address(planes_[plane], slice.page, slice.first);
  const std::size_t size = slice.count * slot_bytes(plane);
  if (type_ == CacheType::f16) {
    std::memcpy(target, in.data(), size);
  } else {
    std::ranges::transform(in.first(size / 4), reinterpret_cast<float*>(target), from_half);
  }
}

}  // namespace nybble::openvino
