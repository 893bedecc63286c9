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

// A recurrent state gets a snapshot where a sequence ends, where it diverges from a cached one, and
// at the next two places.
//
// This many tokens before the end of a prompt, since a chat's next turn may tokenize those
// differently.
inline constexpr int kPromptTail = 16;
// At this interval, which bounds what is computed again after a rewind or a preemption.
inline constexpr int kSnapshotInterval = 512;

// The draft tokens of speculative decoding, which this code calls guesses. They run as extra rows
// after the sequence's own tokens, and only those that prove right are kept.
struct Guesses {
  int first = 0;  // the position of the first
  std::vector<std::int32_t> tokens;
  std::vector<CellId> cells;  // the recurrent state after each

  // How many of the first ones match the tokens that `text` has gained since.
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
  int logits_from = INT_MAX;  // tokens from here on get logits; the last always does
  bool shares_prefix = true;
  std::int64_t scope = 0;  // prefixes are shared only within one scope; from 0 to 2^62
  int resumed = 0;         // tokens at the prompt's end that an earlier request generated
  // The slots that SnapKV keeps of the prompt, not counting resumed tokens; 0 for no compaction. A
  // step must have room for kObservedRows rows, and for their logits.
  int compress_cache = 0;
  bool extra_choice = false;  // a further reply of one request; it yields to other requests
  bool paused = false;        // it gets no rows, and yields to any other; set before plan()

  // The scheduler sets the rest.
  int computed = 0;      // tokens in the cache, including draft tokens not yet settled
  bool repeats = false;  // its rows of the planned step will be run again
  int restarted_at = 0;  // its length when longrope switched and it was recomputed
  int reused = -1;       // rows found in the cache when it first ran
  int passed = 0;        // new requests that went first while it waited as an extra choice
  std::vector<PageId> pages;
  HeldWindow window;
  std::vector<PageId> compacted_pages;  // taken for the compaction, until it has run
  int dropped = 0;                      // tokens that the compaction removed
  CellId cell = kNoCell;                // its own recurrent state
  CellId start_cell = kNoCell;          // the snapshot that it continues from, until it has run
  int branch = 0;                       // where it left a cached prefix, far from any snapshot
  Guesses guesses;
  int drafted = 0;   // draft tokens that were verified
  int accepted = 0;  // those that proved right

  int length() const { return static_cast<int>(tokens.size()); }
  int rows_left() const { return length() + static_cast<int>(guesses.tokens.size()) - computed; }

  // The length at which its compaction is due, or 0 if none is pending.
  int compacts_at() const {
    const int prompt = prompt_length - resumed;
    return compress_cache > 0 && prompt > compress_cache && dropped == 0 ? prompt : 0;
  }

  // The tokens that need pages now. Those after the prompt get theirs once it is compacted.
  int paged_length() const { return compacts_at() > 0 ? compacts_at() : length(); }
  int needed_pages() const { return divide_up(paged_length() - dropped, kPageTokens); }

  // Whether its tokens enter the prefix cache. Those computed after a compaction do not.
  bool offers_rows() const { return shares_prefix && dropped == 0; }

  // The sequence length that chose the rotary frequencies of its cached tokens.
  int basis() const { return std::max(prompt_length, restarted_at); }

  // Whether a later sequence is likely to continue from its first `rows` tokens.
  bool is_likely_branch(int rows) const {
    return rows == branch || rows == prompt_length - kPromptTail;
  }

  // The cell that holds the recurrent state after `rows` tokens, counting draft tokens.
  CellId cell_after(int rows) const {
    const int guessed = rows - length();
    return guessed > 0 && cell != kNoCell ? guesses.cells[guessed - 1] : cell;
  }
};

}  // namespace nybble
