#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "engine/cell_table.h"
#include "engine/page_table.h"
#include "engine/sequence.h"
#include "graph/backend.h"

namespace nybble {

// Continuous batching: decides which rows each step computes. It has no threads, clocks, tensors or
// text, and only add() allocates.
class Scheduler {
 public:
  struct Step {
    Batch batch;
    std::span<Sequence* const> sequences;  // one for each of the batch's
    std::span<Sequence* const> owners;     // one for each picked row
    std::span<const PageCopy> copies;      // to carry out first, in order

    void run(Executor& executor, std::span<float> logits) const;
  };

  Scheduler(const Limits& limits, std::vector<Rotary> rotaries);

  // The sequence must fit the context, and stay where it is until it is removed.
  void add(Sequence& sequence);
  void remove(Sequence& sequence);
  bool idle() const { return unpaused() == 0; }
  int running() const { return running_; }

  // Plans the next step, which is valid until the next call. Decoding sequences come first, then
  // chunks of prompts, oldest first, but a long prompt leaves half of each step to shorter ones.
  // With `short_steps`, prompts get only a few rows while others decode.
  //
  // When pages run out, a sequence is preempted and later computed again: a paused one first, then
  // an extra choice, then the youngest. The first two kinds also give way to a waiting request.
  Step plan(bool short_steps = true);

  // Records that the planned step ran.
  void commit();

  // The most draft tokens that fit in the sequence's share of a step; 0 unless it is decoding.
  int guess_room(const Sequence& sequence) const;

  // Adds a draft token, whose logits the next step computes. False if that would take a page or a
  // cell that a real token may need, or would cross a length at which the scheduler must act.
  bool guess(Sequence& sequence, std::int32_t token);

  // Keeps the draft tokens that proved right, and rolls the cache back over the rest, which no
  // other sequence has seen. Call it after the sampled tokens are appended, and before the next
  // plan.
  void settle(Sequence& sequence);

  // Puts a sequence in the prefix cache without running it. It gets pages and a cell, which `write`
  // fills. False if the running sequences leave too few.
  bool insert(Sequence& sequence, const std::function<void()>& write);

  // Drops every sequence and all that is cached, after a step that failed.
  void reset();

  int unused_pages() const { return table_.unused_pages(); }
  int unused_window_pages() const { return table_.windows().unused_pages(); }
  int unused_cells() const { return cells_.unused_cells(); }

 private:
  bool restarts(const Sequence& sequence, int length) const;
  void restart_switched();
  int unpaused() const;
  void make_room();
  void admit_before_later_ranks();
  bool start_running(int index);
  bool take_pages(Sequence& sequence);
  bool take_compacted_pages(Sequence& sequence);
  bool admit(Sequence& sequence);
  bool take_cells(Sequence& sequence, int reusable);
  void vacate(Sequence& sequence);
  void leave_rows_cached(Sequence& sequence);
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
  std::int64_t root_of(const Sequence& sequence) const;
  std::int64_t regime(int length) const;

  Limits limits_;
  std::vector<Rotary> rotaries_;
  PageTable table_;
  CellTable cells_;
  std::vector<Sequence*> sequences_;  // the running, then the waiting; each by rank, then age
  int running_ = 0;                   // how many of them hold pages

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
  std::vector<Snapshot> snapshots_;
  bool held_up_ = false;  // rows that need one step did not fit, so no other is admitted
};

}  // namespace nybble
