// The scheduler's dealings with the cache: how a sequence takes pages and cells, offers what it has
// computed, and gives them up.
#include <algorithm>
#include <utility>

#include "engine/scheduler.h"

namespace nybble {

bool Scheduler::insert(Sequence& sequence, const std::function<void()>& write) {
  const int length = sequence.length();
  sequence.cell = cells_.take();
  const bool taken =
      table_.acquire({}, 0, sequence.needed_pages(), sequence.pages, sequence.window) &&
      table_.windows().cover(sequence.window, length - 1, length) &&
      (limits_.cells == 0 || sequence.cell != kNoCell);
  try {
    if (taken) {
      write();
      sequence.computed = length;
      publish_rows(sequence, 0);
    }
  } catch (...) {
    vacate(sequence);
    throw;
  }
  vacate(sequence);
  return taken;
}

// Whether the sequence would be computed anew at that length.
bool Scheduler::restarts(const Sequence& sequence, int length) const {
  return std::ranges::any_of(rotaries_, [&](const Rotary& rotary) {
    const auto* switched = std::get_if<SwitchedFrequencies>(&rotary.frequencies);
    return switched != nullptr && switched->restarts &&
           rotary.regime(sequence.basis()) != rotary.regime(length);
  });
}

void Scheduler::restart_switched() {
  for (Sequence* sequence : sequences_) {
    if (!restarts(*sequence, sequence->length())) continue;
    sequence->restarted_at = sequence->length();
    sequence->computed = 0;
    release_pages(*sequence);
  }
}

// Takes the pages for the sequence's next step. False if there are too few; it keeps those it got.
bool Scheduler::take_pages(Sequence& sequence) {
  while (std::ssize(sequence.pages) < sequence.needed_pages()) {
    if (!table_.grow(sequence.pages)) return false;
  }
  const int end = std::min(sequence.paged_length(), sequence.computed + limits_.rows);
  if (!table_.windows().cover(sequence.window, sequence.computed, end)) return false;
  return sequence.computed + kObservedRows != sequence.compacts_at() ||
         take_compacted_pages(sequence);
}

bool Scheduler::take_compacted_pages(Sequence& sequence) {
  return !sequence.compacted_pages.empty() ||
         table_.take_for_compaction(sequence.pages, divide_up(sequence.compress_cache, kPageTokens),
                                    sequence.compacted_pages);
}

// Rows that want logits must run, as must those that a compaction observes. Rows past a change of
// frequencies are never shared.
int Scheduler::reusable_rows(const Sequence& sequence) const {
  if (!sequence.shares_prefix) return 0;
  int rows = std::min(sequence.length() - 1, sequence.logits_from);
  if (sequence.compacts_at() > 0) rows = std::min(rows, sequence.compacts_at() - kObservedRows);
  const bool changed = regime(sequence.length()) != regime(sequence.basis());
  return changed ? std::min(rows, sequence.basis()) : rows;
}

bool Scheduler::admit(Sequence& sequence) {
  // It may share all its pages with a running sequence, and so be unable to compact into them.
  if (sequence.compacts_at() > 0 && unused_pages() * kPageTokens < sequence.compress_cache) {
    return false;
  }
  int reusable = reusable_rows(sequence);
  if (limits_.cells > 0) {
    if (!take_cells(sequence, reusable)) return false;
    reusable = cells_.length(sequence.start_cell);
  }
  const auto prefix = table_.acquire(std::span(sequence.keys).first(reusable), root_of(sequence),
                                     sequence.needed_pages(), sequence.pages, sequence.window);
  if (!prefix) {
    release_cells(sequence);
    return false;
  }
  for (const std::optional<PageCopy>& copy : prefix->copies.values) {
    if (copy) copies_.push_back(*copy);
  }
  sequence.computed = prefix->rows < sequence.layout.two_way ? 0 : prefix->rows;
  if (sequence.reused < 0) sequence.reused = sequence.computed;
  take_pages(sequence);  // acquire() saw to it that the window can grow
  return true;
}

// A snapshot is of use only as far as the pages have the same prefix, and where they have its
// window.
bool Scheduler::take_cells(Sequence& sequence, int reusable) {
  const std::int64_t root = root_of(sequence);
  const std::span keys(sequence.keys);
  const int cached = table_.cached_rows(keys.first(reusable), root);
  sequence.start_cell = cells_.acquire(keys.first(cached), root);
  int start = cells_.length(sequence.start_cell);
  while (table_.windows().exists() && table_.cached_rows(keys.first(start), root) < start) {
    cells_.release(sequence.start_cell);
    sequence.start_cell = cells_.acquire(keys.first(start - 1), root);
    start = cells_.length(sequence.start_cell);
  }
  if (sequence.reused < 0 && sequence.shares_prefix) cells_.drop_replies_to(keys, root);
  sequence.branch = cached - start > kPromptTail ? cached : 0;
  // A caller that adds a token at a time is about to leave a better snapshot.
  if (start > 0 && sequence.length() - start >= kPromptTail) cells_.renew(sequence.start_cell);
  sequence.cell = cells_.take();
  if (sequence.cell == kNoCell) release_cells(sequence);
  return sequence.cell != kNoCell;
}

// Gives up the sequence's pages and cell, with what they hold left for later ones.
void Scheduler::vacate(Sequence& sequence) {
  settle(sequence);
  if (sequence.cell != kNoCell && sequence.start_cell == kNoCell) {
    publish_cell(sequence, sequence.cell, sequence.computed, CellTable::Demand::likely);
  }
  release_pages(sequence);
  release_cells(sequence);
}

void Scheduler::leave_rows_cached(Sequence& sequence) {
  table_.drop_superseded(sequence.pages, sequence.prompt_length, std::max(sequence.reused, 0));
  table_.release(sequence.pages);
}

void Scheduler::release_pages(Sequence& sequence) {
  leave_rows_cached(sequence);
  table_.release(sequence.compacted_pages);
  table_.windows().release(sequence.window);
  sequence.dropped = 0;
}

void Scheduler::release_cells(Sequence& sequence) {
  cells_.release(std::exchange(sequence.cell, kNoCell));
  cells_.release(std::exchange(sequence.start_cell, kNoCell));
}

void Scheduler::publish_cell(const Sequence& sequence, CellId cell, int length,
                             CellTable::Demand demand) {
  if (!sequence.offers_rows() || length == 0) return;
  cells_.publish(cell, std::span(sequence.keys).first(length), root_of(sequence), demand,
                 sequence.prompt_length);
}

// Offers the computed rows from `first` on to later sequences, but for those of guesses.
void Scheduler::publish_rows(Sequence& sequence, int first) {
  if (!sequence.offers_rows()) return;
  const std::int64_t prompt_regime = regime(sequence.basis());
  int end = std::min(sequence.computed, sequence.length());
  while (end > std::max(first, sequence.basis()) && regime(end) != prompt_regime) --end;
  table_.publish(sequence.pages, sequence.window, std::span(sequence.keys).first(end), first,
                 root_of(sequence));
}

// Sequences share rows only if they have the same scope and the same rotary frequencies.
std::int64_t Scheduler::root_of(const Sequence& sequence) const {
  return sequence.scope + regime(sequence.basis());
}

// No regime falls as the length grows, so two sums are equal only if all their terms are.
std::int64_t Scheduler::regime(int length) const {
  std::int64_t sum = 0;
  for (const Rotary& rotary : rotaries_) sum += rotary.regime(length);
  return sum;
}

}  // namespace nybble
