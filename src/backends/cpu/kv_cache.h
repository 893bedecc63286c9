#pragma once

#include <span>
#include <vector>

#include "backends/cpu/cache_codes.h"
#include "backends/cpu/cached_states.h"
#include "base/buffer.h"

namespace nybble::cpu {

// The memory of one cache pool. A page holds all the layers, so the memory in use is one run that
// grows with the tokens, and pages that were never used are never resident.
class KvCache {
 public:
  KvCache(std::vector<CachedState> states, CacheType type, int pages);

  static std::size_t bytes(const std::vector<CachedState>& states, CacheType type, int pages);

  // Of one state in one page.
  static std::size_t state_bytes(const CachedState& state, CacheType type);

  // For the kernels, and for cache_codes.h, which reads and moves single slots.
  HeadCache head(int state, int head) const;

  // Executor::stored_state(). The bytes are the same on every instruction set, and saved chats hold
  // them: a change to their meaning must raise kStoredLayout.
  std::span<std::byte> stored(int state, const Slice& slice);

  void copy_page(PageId from, PageId to);

  // A quantized cache rounds what is written to it again.
  void read(int state, const Slice& slice, StateRows out) const;
  void write(int state, const Slice& slice, ConstStateRows in);

 private:
  std::vector<CachedState> states_;
  CacheType type_;
  std::vector<std::size_t> offsets_;  // of each state in a page
  std::size_t page_bytes_;
  Buffer buffer_;
};

}  // namespace nybble::cpu
