#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace nybble::text {

inline constexpr std::int32_t kNoToken = -1;

// Ids index arrays, so a file may not claim just any.
inline constexpr std::int32_t kMaxTokenId = (1 << 24) - 1;

// Spellings and their ids, in three flat arrays: adding a token allocates nothing of its own.
class Vocabulary {
 public:
  // A spelling that is already there takes the new id.
  void add(std::string_view spelling, std::int32_t id);

  // kNoToken if there is none.
  std::int32_t find(std::string_view spelling) const;

  // Empty if no token has this id.
  std::string_view spelling(std::int32_t id) const;

  // The distinct lengths of the spellings in bytes, ascending and without 0.
  std::vector<std::size_t> lengths() const;

  std::size_t count() const { return count_; }
  std::size_t id_limit() const { return by_id_.size(); }

 private:
  struct Extent {
    std::uint32_t offset = 0;
    std::uint32_t length = 0;
  };
  struct Slot {
    Extent extent;
    std::uint32_t hash = 0;
    std::int32_t id = kNoToken;
  };

  std::string_view view(Extent extent) const { return {&bytes_[extent.offset], extent.length}; }
  std::size_t slot_of(std::string_view spelling, std::uint32_t hash) const;
  void grow();

  std::string bytes_;
  std::vector<Extent> by_id_;
  std::vector<Slot> slots_ = std::vector<Slot>(16);  // a power of two, at most 3/4 full
  std::size_t count_ = 0;
};

}  // namespace nybble::text
