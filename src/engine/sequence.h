#pragma once

#include <algorithm>
#include <climits>
#include <cstdint>
#include <span>
#include <vector>

#include "base/checked.h"
#include "engine/cell_table.h"
#include "engine/layout.h"
#include "engine/page_table.h"

namespace nybble {

// A recurrent state gets a snapshot where a sequence ends, where it leaves a cached one, and:
// this many rows before the end of a prompt, since a chat's next turn may spell those otherwise;
inline constexpr int kPromptTail = 16;
// and every so many rows, which bounds what a rewind or a preemption computes again.
inline constexpr int kSnapshotInterval = 512;

// Tokens that may follow a sequence's own. They are run as further rows, and only those that prove
// right are kept.
struct Guesses {
  int first = 0;  // the position of the first
  std::vector<std::int32_t> tokens;
  std::vector<CellId> cells;  // the recurrent state after each

  // How many agree, from the first on, with the tokens that `text` has gained since.
  int right(std::span<const std::int32_t> text) const {
    if (tokens.empty()) return 0;
    return static_cast<int>(std::ranges::mismatch(tokens, text.subspan(first)).in1 -
                            tokens.begin());
  }
};

// A list of tokens and a count already computed: prefill and decode differ only in the rows left.
struct Sequence {
  std::vector<std::int32_t> tokens;
  std::vector<RowKey> keys;           // one per token
  std::vector<const float*> spliced;  // empty, or one per token of the prompt
  int prompt_length = 0;
  RowLayout layout;
  int logits_from = INT_MAX;  // rows from here on are picked, and so is the last
  bool shares_prefix = true;
  std::int64_t scope = 0;  // only with those that have the same; from 0 to 2^62
  int resumed = 0;         // of the prompt's last tokens, those that an earlier request generated
  // Compaction::kept, for the prompt before those. A step must then have room for kObservedRows
  // rows, and for the logits of as many.
  int compress_cache = 0;
  bool extra_choice = false;  // it gives its place to the sequences that are not
  bool paused = false;  // it gets no rows, and gives its place to any other; set before a plan

  // The scheduler's.
  int computed = 0;      // with the rows of guesses, until those are settled
  bool repeats = false;  // its rows of the planned step will be run again
  int restarted_at = 0;  // its length when its frequencies switched and it began again
  int reused = -1;       // rows found in the cache when it first ran
  int passed = 0;        // new requests that went first while it waited as an extra choice
  std::vector<PageId> pages;
  HeldWindow window;
  std::vector<PageId> compacted_pages;  // taken for the compaction, until it has run
  int dropped = 0;                      // by the compaction
  CellId cell = kNoCell;                // its own recurrent state
  CellId start_cell = kNoCell;          // the snapshot that it goes on from, until it has run
  int branch = 0;                       // where it left a cached sequence that had no snapshot near
  Guesses guesses;
  int drafted = 0;   // the guesses that were settled
  int accepted = 0;  // of those, the right ones

  int length() const { return static_cast<int>(tokens.size()); }
  int rows_left() const { return length() + static_cast<int>(guesses.tokens.size()) - computed; }

  // The length at which it is still to be compacted, or 0.
  int compacts_at() const {
    const int prompt = prompt_length - resumed;
    return compress_cache > 0 && prompt > compress_cache && dropped == 0 ? prompt : 0;
  }

  // The rows that need pages now. Those after a prompt wait for its compaction.
  int paged_length() const { return compacts_at() > 0 ? compacts_at() : length(); }
  int needed_pages() const { return divide_up(paged_length() - dropped, kPageTokens); }

  // What is computed from a compacted cache is of no use to others.
  bool offers_rows() const { return shares_prefix && dropped == 0; }

  // The length that chooses the frequencies of its earlier rows.
  int basis() const { return std::max(prompt_length, restarted_at); }

  // Whether a later sequence is likely to go on after so many rows.
  bool is_likely_branch(int rows) const {
    return rows == branch || rows == prompt_length - kPromptTail;
  }

  // The cell for the recurrent state after so many rows, which are all its own or end in guesses.
  CellId cell_after(int rows) const {
    const int guessed = rows - length();
    return guessed > 0 && cell != kNoCell ? guesses.cells[guessed - 1] : cell;
  }
};

}  // namespace nybble
