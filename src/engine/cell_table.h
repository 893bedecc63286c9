#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/page_table.h"
#include "graph/backend.h"

namespace nybble {

inline constexpr CellId kNoCell = -1;

// Knows which cell holds the recurrent state after which rows. Such a state cannot be cut back as
// pages can, so a prefix is reused only as far as it has a snapshot. A cell that nobody uses keeps
// its snapshot until its place is needed. Nothing allocates after construction.
class CellTable {
 public:
  // How likely a later sequence is to go on from a snapshot.
  enum class Demand : std::uint8_t { possible, likely };

  explicit CellTable(int cells);

  // Takes, for reading, the longest snapshot of a prefix of `keys` under the `root`.
  CellId acquire(std::span<const RowKey> keys, std::int64_t root);

  // Takes a cell for writing, or gives kNoCell if all are in use.
  CellId take();

  // Offers a taken cell, now holding the state after `keys`, to later sequences. The keys past
  // `prompt_length` are a reply.
  void publish(CellId cell, std::span<const RowKey> keys, std::int64_t root, Demand demand,
               int prompt_length);

  // Empties the snapshots of earlier replies to this prompt that no sequence has gone on from.
  void drop_replies_to(std::span<const RowKey> prompt, std::int64_t root);

  // Makes a snapshot count as new.
  void renew(CellId cell) { cells_[cell].born = clock_; }

  // These two accept kNoCell.
  void release(CellId cell);
  int length(CellId cell) const { return cell == kNoCell ? 0 : cells_[cell].length; }

  // Forgets every snapshot, and every user.
  void forget();

  int unused_cells() const;

 private:
  struct Cell {
    int users = 0;
    int length = 0;  // of its snapshot; 0 if it holds none
    std::uint64_t hash = 0;
    CellId earlier = kNoCell;  // the snapshot that would serve in its place
    std::uint64_t born = 0;
    Demand demand = Demand::possible;
    std::uint64_t reply_to = 0;  // the prompt's hash, if it lies in a reply and was never acquired
  };

  struct Found {
    CellId longest = kNoCell;
    std::uint64_t hash = 0;  // of all the keys
  };

  Found find(std::span<const RowKey> keys, std::int64_t root) const;
  void empty(CellId cell);
  double worth(const Cell& cell) const;

  std::vector<Cell> cells_;
  std::vector<CellId> by_length_;  // those with snapshots
  std::uint64_t seed_;             // drawn, so that nobody can write two prompts that collide
  std::uint64_t clock_ = 0;        // counts the likely snapshots
};

}  // namespace nybble
