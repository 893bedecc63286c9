// One sequence's part of a step: its rows, guesses and snapshots, and what they leave behind.
#include <algorithm>
#include <utility>

#include "base/checked.h"
#include "engine/scheduler.h"

namespace nybble {

void Scheduler::Step::run(Executor& executor, std::span<float> logits) const {
  for (const auto& [pool, from, to, count] : copies) executor.copy_page(pool, from, to, count);
  executor.run(batch, logits);
}

int Scheduler::guess_room(const Sequence& sequence) const {
  if (sequence.paused || sequence.computed < sequence.length() - 1 ||
      std::ranges::count(std::span(sequences_).first(running_), &sequence) == 0) {
    return 0;
  }
  const int sharing = std::min(limits_.sequences, unpaused());
  const int rows = std::min(limits_.rows, limits_.picked_rows) / sharing - 1;
  // Each guess takes a cell from the snapshots, so two thirds are left to those.
  return std::max(0, limits_.cells > 0 ? std::min(rows, limits_.cells / (3 * sharing)) : rows);
}

bool Scheduler::guess(Sequence& sequence, std::int32_t token) {
  Guesses& guesses = sequence.guesses;
  const int count = static_cast<int>(guesses.tokens.size()) + 1;
  const int length = sequence.length() + count;
  if (count > guess_room(sequence) || length > limits_.context || restarts(sequence, length)) {
    return false;
  }
  while (std::ssize(sequence.pages) < divide_up(length - sequence.dropped, kPageTokens)) {
    if (table_.unused_pages() < running_ || !table_.grow(sequence.pages)) return false;
  }
  if (!table_.windows().cover(sequence.window, sequence.computed, length, running_ - 1))
    return false;
  if (sequence.cell != kNoCell) {
    const CellId cell = length % kSnapshotInterval == 0 ? kNoCell : cells_.take();
    if (cell == kNoCell) return false;
    guesses.cells.push_back(cell);
  }
  guesses.first = sequence.length();
  guesses.tokens.push_back(token);
  return true;
}

void Scheduler::settle(Sequence& sequence) {
  Guesses& guesses = sequence.guesses;
  if (guesses.tokens.empty()) return;
  const int right = guesses.right(sequence.tokens);
  sequence.computed = std::min(sequence.computed, guesses.first + right);
  if (const int kept = sequence.computed - guesses.first; kept > 0) {
    if (!guesses.cells.empty()) std::swap(sequence.cell, guesses.cells[kept - 1]);
    publish_rows(sequence, guesses.first);
  }
  for (const CellId cell : guesses.cells) cells_.release(cell);
  sequence.drafted += static_cast<int>(guesses.tokens.size());
  sequence.accepted += right;
  guesses.tokens.clear();
  guesses.cells.clear();
}

std::span<const Snapshot> Scheduler::plan_snapshots(const Sequence& sequence, int rows) {
  if (sequence.cell == kNoCell) return {};
  const std::size_t first = snapshots_.size();
  for (int row = 1; row <= rows; ++row) {
    const int length = sequence.computed + row;
    if (sequence.offers_rows() &&
        (length % kSnapshotInterval == 0 || sequence.is_likely_branch(length))) {
      if (const CellId cell = cells_.take(); cell != kNoCell) snapshots_.push_back({row, cell});
    }
    // A guess follows, and the state may have to come back here.
    if (length >= sequence.length() && row < rows) {
      snapshots_.push_back({row, sequence.cell_after(length)});
    }
  }
  return std::span(snapshots_).subspan(first);
}

// How many rows the sequence gets, usually `wanted`. The rows that a compaction observes must come
// all together, and end the sequence's part of the step.
int Scheduler::rows_to_run(Sequence& sequence, int wanted) {
  const int end = sequence.compacts_at();
  if (end == 0) return std::min(sequence.rows_left(), wanted);
  const int rows = end - sequence.computed;
  const int picked = std::max(1, end - std::max(sequence.computed, sequence.logits_from));
  if (rows <= std::max(wanted, kObservedRows) && std::ssize(tokens_) + rows <= limits_.rows &&
      std::ssize(picked_) + picked <= limits_.picked_rows && take_compacted_pages(sequence)) {
    return rows;
  }
  if (rows == kObservedRows) held_up_ = true;
  return std::min(rows - kObservedRows, wanted);
}

void Scheduler::schedule(Sequence& sequence, int end_row) {
  const int first_row = static_cast<int>(tokens_.size());
  // Rows that see one another run together: again and again, if more want logits than a step gives.
  const int two_way = sequence.layout.two_way;
  if (first_row + two_way - sequence.computed > limits_.rows) return;
  end_row = std::max(end_row, first_row + two_way - sequence.computed);
  sequence.repeats = false;
  const int end = sequence.computed + rows_to_run(sequence, end_row - first_row);
  for (int position = sequence.computed; position < end; ++position) {
    const int ahead = position - sequence.length();
    if (position >= sequence.logits_from || ahead >= -1) {
      if (std::ssize(picked_) < limits_.picked_rows) {
        picked_.push_back(static_cast<std::int32_t>(tokens_.size()));
        owners_.push_back(&sequence);
      } else if (position < two_way) {
        sequence.repeats = true;
      } else {
        break;
      }
    }
    tokens_.push_back(ahead < 0 ? sequence.tokens[position] : sequence.guesses.tokens[ahead]);
    positions_.push_back(position);
    coordinates_.push_back(sequence.layout.at(position));
    spliced_.push_back(position < std::ssize(sequence.spliced) ? sequence.spliced[position]
                                                               : nullptr);
  }
  const int rows = static_cast<int>(tokens_.size()) - first_row;
  if (rows == 0) return;
  parts_.push_back(
      {.first_row = first_row,
       .rows = rows,
       .cached = sequence.computed,
       .prompt_length = std::max(sequence.prompt_length - sequence.resumed, sequence.restarted_at),
       .pages = {sequence.pages, sequence.window.pages},
       .two_way = two_way,
       .start_cell = sequence.start_cell != kNoCell ? sequence.start_cell
                                                    : sequence.cell_after(sequence.computed),
       .end_cell = sequence.cell_after(sequence.computed + rows),
       .snapshots = plan_snapshots(sequence, rows),
       .dropped = sequence.dropped});
  if (sequence.computed + rows == sequence.compacts_at()) {
    parts_.back().compaction = {sequence.compress_cache, sequence.compacted_pages};
  }
  part_owners_.push_back(&sequence);
}

void Scheduler::commit() {
  for (std::size_t index = 0; index < parts_.size(); ++index) {
    Sequence& sequence = *part_owners_[index];
    if (sequence.repeats) continue;
    const int first = sequence.computed;
    sequence.computed += parts_[index].rows;
    cells_.release(std::exchange(sequence.start_cell, kNoCell));
    for (const auto& [rows, cell] : parts_[index].snapshots) {
      using enum CellTable::Demand;
      const int length = first + rows;
      if (cell == sequence.cell_after(length)) continue;
      publish_cell(sequence, cell, length, sequence.is_likely_branch(length) ? likely : possible);
      cells_.release(cell);
    }
    publish_rows(sequence, first);
    if (const int kept = parts_[index].compaction.kept; kept > 0) {
      leave_rows_cached(sequence);
      sequence.pages.swap(sequence.compacted_pages);
      sequence.dropped = sequence.computed - kept;
    }
  }
}

}  // namespace nybble
