#include "engine/cell_table.h"

#include <algorithm>

#include "engine/sampler.h"

namespace nybble {
namespace {

// The finalizer of SplitMix64: each bit of either argument reaches every bit of the result.
std::uint64_t mix(std::uint64_t hash, std::int64_t value) {
  hash += static_cast<std::uint64_t>(value) + 0x9E3779B97F4A7C15;
  hash = (hash ^ hash >> 30) * 0xBF58476D1CE4E5B9;
  hash = (hash ^ hash >> 27) * 0x94D049BB133111EB;
  return hash ^ hash >> 31;
}

}  // namespace

CellTable::CellTable(int cells) : cells_(cells), seed_(draw_seed()) { by_length_.reserve(cells); }

CellId CellTable::acquire(std::span<const RowKey> keys, std::int64_t root) {
  const CellId cell = find(keys, root).longest;
  if (cell == kNoCell) return cell;
  ++cells_[cell].users;
  cells_[cell].reply_to = 0;
  return cell;
}

CellId CellTable::take() {
  // Of several empty cells the first, which keeps the touched memory compact.
  CellId best = kNoCell;
  for (CellId id = 0; id < std::ssize(cells_); ++id) {
    if (cells_[id].users == 0 && (best == kNoCell || worth(cells_[id]) < worth(cells_[best]))) {
      best = id;
    }
  }
  if (best == kNoCell) return best;
  empty(best);
  cells_[best].users = 1;
  return best;
}

// Drops the snapshot in a cell that nobody uses.
void CellTable::empty(CellId cell) {
  for (Cell& later : cells_) {
    if (later.earlier == cell) later.earlier = cells_[cell].earlier;
  }
  std::erase(by_length_, cell);
  cells_[cell] = {};
}

void CellTable::drop_replies_to(std::span<const RowKey> prompt, std::int64_t root) {
  const std::uint64_t hash = find(prompt, root).hash;
  for (CellId id = 0; id < std::ssize(cells_); ++id) {
    if (cells_[id].users == 0 && cells_[id].reply_to == hash) empty(id);
  }
}

void CellTable::publish(CellId cell, std::span<const RowKey> keys, std::int64_t root, Demand demand,
                        int prompt_length) {
  const Found found = find(keys, root);
  const int rows = static_cast<int>(keys.size());
  if (length(found.longest) == rows) {
    cell = found.longest;  // a twin serves, and ours stays empty
  } else {
    cells_[cell].length = rows;
    cells_[cell].hash = found.hash;
    cells_[cell].earlier = found.longest;
    if (rows > prompt_length) cells_[cell].reply_to = find(keys.first(prompt_length), root).hash;
    const auto length_of = [&](CellId id) { return length(id); };
    by_length_.insert(std::ranges::upper_bound(by_length_, rows, {}, length_of), cell);
  }
  if (rows <= prompt_length) cells_[cell].reply_to = 0;
  if (demand == Demand::likely) ++clock_;
  cells_[cell].demand = std::max(cells_[cell].demand, demand);
  renew(cell);
}

void CellTable::release(CellId cell) {
  if (cell != kNoCell) --cells_[cell].users;
}

void CellTable::forget() {
  std::ranges::fill(cells_, Cell{});
  by_length_.clear();
}

int CellTable::unused_cells() const {
  return static_cast<int>(std::ranges::count(cells_, 0, &Cell::users));
}

CellTable::Found CellTable::find(std::span<const RowKey> keys, std::int64_t root) const {
  Found found{.hash = mix(seed_, root)};
  auto next = by_length_.begin();
  for (int row = 0; row < std::ssize(keys); ++row) {
    found.hash = mix(found.hash, keys[row]);
    for (; next != by_length_.end() && length(*next) == row + 1; ++next) {
      if (cells_[*next].hash == found.hash) found.longest = *next;
    }
  }
  return found;
}

// The rows that a snapshot saves, discounted steeply by its age. Each conversation so keeps close
// snapshots near its end and ever sparser ones before, and beams keep their last steps.
double CellTable::worth(const Cell& cell) const {
  constexpr double kLikelyOdds = 1024;
  constexpr int kFreeRows = 16;  // so few cost little more than one
  if (cell.length == 0) return 0;
  const int saved = std::max(kFreeRows, cell.length - length(cell.earlier));
  const auto age = static_cast<double>(clock_ - cell.born + 1);
  return (cell.demand == Demand::likely ? kLikelyOdds : 1) * saved / (age * age * age * age);
}

}  // namespace nybble
