#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/page_table.h"
#include "graph/backend.h"

namespace nybble {

inline constexpr CellId kNoCell = -1;

// The prefix cache for recurrent states. A cell is a state slot, and a snapshot is a cell that
// holds the state after some prefix. Unlike keys and values, a state cannot be truncated, so a
// prefix is reused only up to its longest snapshot. An unused cell keeps its snapshot until it is
// evicted. Nothing allocates after construction.
class CellTable {
 public:
  // How likely a later sequence is to continue from a snapshot.
  enum class Demand : std::uint8_t { possible, likely };

  explicit CellTable(int cells);

  // Takes the longest snapshot of a prefix of `keys` under `root`, for reading. kNoCell if there is
  // none.
  CellId acquire(std::span<const RowKey> keys, std::int64_t root);

  // Takes a cell for writing, or gives kNoCell if all are in use.
  CellId take();

  // Enters a taken cell, which now holds the state after `keys`, as a snapshot. The keys past
  // `prompt_length` are a reply.
  void publish(CellId cell, std::span<const RowKey> keys, std::int64_t root, Demand demand,
               int prompt_length);

  // Empties the snapshots inside earlier replies to this prompt, unless a sequence has continued
  // from them.
  void drop_replies_to(std::span<const RowKey> prompt, std::int64_t root);

  // Resets a snapshot's age, so that it is evicted later.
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
    CellId earlier = kNoCell;  // the next shorter snapshot of the same prefix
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
  std::vector<CellId> by_length_;  // the cells that hold snapshots
  std::uint64_t seed_;             // random, so that nobody can write two prompts that collide
  std::uint64_t clock_ = 0;        // counts the likely snapshots
};

}  // namespace nybble
