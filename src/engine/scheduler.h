#pragma once

#include <climits>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "engine/cell_table.h"
#include "engine/layout.h"
#include "engine/page_table.h"
#include "graph/backend.h"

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
  int right(std::span<const std::int32_t> text) const;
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
  int resumed = 0;  // of the prompt's last tokens, those that an earlier request generated
  // Compaction::kept, for the prompt before those. A step must then have room for kObservedRows
  // rows, and for the logits of as many.
  int compress_cache = 0;

  // The scheduler's.
  int computed = 0;      // with the rows of guesses, until those are settled
  bool repeats = false;  // its rows of the planned step will be run again
  int restarted_at = 0;  // its length when its frequencies switched and it began again
  int reused = -1;       // rows found in the cache when it first ran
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
};

// Decides which rows each step computes. It has no threads, clocks, tensors or text, and only
// add() allocates.
class Scheduler {
 public:
  struct Step {
    Batch batch;
    std::span<Sequence* const> sequences;  // one for each of the batch's
    std::span<Sequence* const> owners;     // one for each picked row
    std::span<const PageCopy> copies;      // to carry out first, in order
    std::span<const PageCopy> window_copies;

    void run(Executor& executor, std::span<float> logits) const;
  };

  Scheduler(const Limits& limits, std::vector<Rotary> rotaries);

  // The sequence must fit the context, and stay where it is until it is removed.
  void add(Sequence& sequence);
  void remove(Sequence& sequence);
  bool idle() const { return sequences_.empty(); }
  int running() const { return running_; }

  // Decodes first, then prompt chunks, oldest first; but a long prompt leaves half of each step to
  // shorter ones. `short_steps` keeps the prompts' rows few while others decode. When pages run out
  // the youngest sequence gives up its own and is computed again later. The result is valid until
  // the next call.
  Step plan(bool short_steps = true);

  // Records that the planned step ran.
  void commit();

  // The most guesses that the sequence may have, which is its share of a step; 0 unless it is
  // decoding.
  int guess_room(const Sequence& sequence) const;

  // Adds a guess, whose row is picked in the next step. False if that would take a page or a cell
  // that a real row may need, or pass a length at which more must happen.
  bool guess(Sequence& sequence, std::int32_t token);

  // Ends the sequence's guesses, once it has gained the true tokens and before the next plan. The
  // rows of wrong ones are forgotten, and were never offered to other sequences.
  void settle(Sequence& sequence);

  // Caches a sequence without running it: gives it pages and a cell, which `write` fills, and
  // offers them to later ones. False if the running sequences leave too few.
  bool insert(Sequence& sequence, const std::function<void()>& write);

  // Drops every sequence and all that is cached, after a step that failed.
  void reset();

  int unused_pages() const { return table_.unused_pages(); }
  int unused_window_pages() const { return table_.windows().unused_pages(); }
  int unused_cells() const { return cells_.unused_cells(); }

 private:
  bool restarts(const Sequence& sequence, int length) const;
  void restart_switched();
  void make_room();
  bool take_pages(Sequence& sequence);
  bool take_compacted_pages(Sequence& sequence);
  bool admit(Sequence& sequence);
  bool take_cells(Sequence& sequence, int reusable);
  void vacate(Sequence& sequence);
  void release_pages(Sequence& sequence);
  void release_cells(Sequence& sequence);
  bool may_admit() const;
  int reusable_rows(const Sequence& sequence) const;
  void schedule_prompts(int end_row);
  void let_shorter_pass(const Sequence& long_prompt, int end_row);
  bool awaits_rows(const Sequence* sequence) const;
  int rows_to_run(Sequence& sequence, int wanted);
  void schedule(Sequence& sequence, int end_row);
  std::span<const Snapshot> plan_snapshots(const Sequence& sequence, int rows);
  void publish_rows(Sequence& sequence, int first);
  void publish_cell(const Sequence& sequence, CellId cell, int length, CellTable::Demand demand);
  std::int64_t regime(int length) const;

  Limits limits_;
  std::vector<Rotary> rotaries_;
  PageTable table_;
  CellTable cells_;
  std::vector<Sequence*> sequences_;  // oldest first
  int running_ = 0;                   // the first so many hold pages

  // The planned step.
  std::vector<std::int32_t> tokens_;
  std::vector<std::int32_t> positions_;
  std::vector<Coordinates> coordinates_;
  std::vector<const float*> spliced_;
  std::vector<std::int32_t> picked_;
  std::vector<Sequence*> owners_;
  std::vector<BatchSequence> parts_;
  std::vector<Sequence*> part_owners_;
  std::vector<PageCopy> copies_;
  std::vector<PageCopy> window_copies_;
  std::vector<Snapshot> snapshots_;
  bool held_up_ = false;  // rows that must run together found no room, so nobody else is let in
};

}  // namespace nybble
