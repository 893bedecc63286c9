#include "tokenizer/vocabulary.h"

#include <functional>
#include <limits>
#include <set>
#include <utility>

#include "base/error.h"

namespace nybble::text {
namespace {

std::uint32_t hash_of(std::string_view spelling) {
  return static_cast<std::uint32_t>(std::hash<std::string_view>{}(spelling));
}

}  // namespace

void Vocabulary::add(std::string_view spelling, std::int32_t id) {
  if (id < 0 || id > kMaxTokenId) {
    fail(ErrorKind::bad_file, "the token \"{}\" has id {}, outside 0 to {}", spelling, id,
         kMaxTokenId);
  }
  if (bytes_.size() + spelling.size() > std::numeric_limits<std::uint32_t>::max()) {
    fail(ErrorKind::bad_file, "the vocabulary is larger than the limit of 4 GB");
  }
  if (4 * count_ >= 3 * slots_.size()) grow();
  const Extent extent{static_cast<std::uint32_t>(bytes_.size()),
                      static_cast<std::uint32_t>(spelling.size())};
  const std::uint32_t hash = hash_of(spelling);
  Slot& slot = slots_[slot_of(spelling, hash)];
  if (slot.id == kNoToken) ++count_;
  slot = {.extent = extent, .hash = hash, .id = id};
  bytes_ += spelling;
  const auto index = static_cast<std::size_t>(id);
  if (index >= by_id_.size()) by_id_.resize(index + 1);
  by_id_[index] = extent;
}

std::int32_t Vocabulary::find(std::string_view spelling) const {
  return slots_[slot_of(spelling, hash_of(spelling))].id;
}

std::string_view Vocabulary::spelling(std::int32_t id) const {
  const auto index = static_cast<std::size_t>(id);
  return index < by_id_.size() ? view(by_id_[index]) : std::string_view();
}

std::vector<std::size_t> Vocabulary::lengths() const {
  std::set<std::size_t> found;
  for (const Slot& slot : slots_) {
    if (slot.extent.length > 0) found.insert(slot.extent.length);
  }
  return {found.begin(), found.end()};
}

std::size_t Vocabulary::slot_of(std::string_view spelling, std::uint32_t hash) const {
  const std::size_t mask = slots_.size() - 1;
  for (std::size_t at = hash & mask;; at = (at + 1) & mask) {
    const Slot& slot = slots_[at];
    if (slot.id == kNoToken || (slot.hash == hash && view(slot.extent) == spelling)) return at;
  }
}

void Vocabulary::grow() {
  const std::vector<Slot> old = std::exchange(slots_, std::vector<Slot>(4 * slots_.size()));
  for (const Slot& slot : old) {
    if (slot.id != kNoToken) slots_[slot_of(view(slot.extent), slot.hash)] = slot;
  }
}

}  // namespace nybble::text
