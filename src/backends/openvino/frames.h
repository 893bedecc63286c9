#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "backends/openvino/runtime.h"
#include "base/buffer.h"
#include "graph/backend.h"

namespace nybble::openvino {

// `type` is f16 or f32.
bool all_finite(std::span<const std::byte> values, c::Element type);

// The KV cache, laid out so that the graph reads it in place. A plane holds one state's keys or its
// values, as [slot][head][dimension], and is cut into frames of one page each. The graph takes the
// first frames of every plane as its past, and a mask tells each row which slots are its own.
//
// A page may therefore lie in any frame, as long as the pages of a step are at the front. They stay
// there, so decoding moves at most one page for each page that it fills.
class Frames {
 public:
  // `device`, unless empty, is asked for memory that it can read without a copy.
  Frames(const std::vector<StateSpec>& states, CacheType type, int pages,
         const std::string& device);

  static std::size_t bytes(const std::vector<StateSpec>& states, CacheType type, int pages);

  c::Element element() const;
  const StateSpec& spec(int plane) const { return planes_[plane].spec; }
  const std::byte* data(int plane) const { return planes_[plane].data; }
  std::size_t slot_bytes(int plane) const { return planes_[plane].slot_bytes; }
  int frame_of(PageId page) const { return frame_of_[page]; }

  // Puts `pages`, which are sorted and distinct, into the first `frames` frames. Returns how many
  // had to move.
  int bring_to_front(std::span<const PageId> pages, int frames);

  // Takes rows from the graph, as elements of the cache's type. They must be finite: no mask hides
  // an infinity or a NaN, so one sequence's overflow would spoil every later one.
  void store(int plane, const Slice& slice, const std::byte* rows);

  void copy_page(PageId from, PageId to, int count);
  void read(int plane, const Slice& slice, std::span<std::uint16_t> out) const;
  // Throws, and writes nothing, if a value is not finite.
  void write(int plane, const Slice& slice, std::span<const std::uint16_t> in);

 private:
  struct Plane {
    StateSpec spec;
    std::size_t slot_bytes = 0;
    std::variant<Buffer, Bytes> owner;
    std::byte* data = nullptr;
  };

  std::byte* address(const Plane& plane, PageId page, int slot) const {
    return plane.data + (std::size_t{kPageTokens} * frame_of_[page] + slot) * plane.slot_bytes;
  }

  CacheType type_;
  std::vector<Plane> planes_;
  std::vector<int> frame_of_;
  std::vector<PageId> page_in_;
};

}  // namespace nybble::openvino
