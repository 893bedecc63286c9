#include "engine/scheduler.h"

#include <algorithm>
#include <utility>

#include "base/checked.h"

namespace nybble {
namespace {

int pages_for(const Sequence& sequence) { return divide_up(sequence.length(), kPageTokens); }

// The length that chooses the frequencies of its earlier rows.
int basis(const Sequence& sequence) {
  return std::max(sequence.prompt_length, sequence.restarted_at);
}

bool is_likely_branch(const Sequence& sequence, int length) {
  return length == sequence.branch || length == sequence.prompt_length - kPromptTail;
}

}  // namespace

Scheduler::Scheduler(const Limits& limits, std::vector<Rotary> rotaries)
    : limits_(limits), rotaries_(std::move(rotaries)), table_(limits.pages), cells_(limits.cells) {
  tokens_.reserve(limits.rows);
  positions_.reserve(limits.rows);
  coordinates_.reserve(limits.rows);
  spliced_.reserve(limits.rows);
  picked_.reserve(limits.picked_rows);
  owners_.reserve(limits.picked_rows);
  parts_.reserve(limits.sequences);
  part_owners_.reserve(limits.sequences);
  copies_.reserve(limits.sequences);
  snapshots_.reserve(limits.cells);
}

void Scheduler::add(Sequence& sequence) {
  sequence.pages.reserve(divide_up(limits_.context, kPageTokens));
  sequences_.push_back(&sequence);
}

void Scheduler::remove(Sequence& sequence) {
  const auto place = std::ranges::find(sequences_, &sequence);
  if (place - sequences_.begin() < running_) --running_;
  vacate(sequence);
  sequences_.erase(place);
}

void Scheduler::reset() {
  while (!sequences_.empty()) remove(*sequences_.back());
  table_.forget();
  cells_.forget();
}

Scheduler::Step Scheduler::plan() {
  tokens_.clear();
  positions_.clear();
  coordinates_.clear();
  spliced_.clear();
  picked_.clear();
  owners_.clear();
  parts_.clear();
  part_owners_.clear();
  copies_.clear();
  snapshots_.clear();

  restart_switched();
  make_room();
  for (const bool decoding : {true, false}) {
    for (Sequence* sequence : std::span(sequences_).first(running_)) {
      if ((sequence->length() - sequence->computed == 1) == decoding) schedule(*sequence);
    }
  }
  // A sequence is admitted only once the step has rows for it: by then it may find its prefix
  // computed by an older one.
  while (running_ < std::min<int>(limits_.sequences, static_cast<int>(sequences_.size())) &&
         std::ssize(tokens_) < limits_.rows && admit(*sequences_[running_])) {
    schedule(*sequences_[running_++]);
  }
  return {.batch = {tokens_, positions_, spliced_, parts_, picked_, coordinates_},
          .sequences = part_owners_,
          .owners = owners_,
          .copies = copies_};
}

void Scheduler::restart_switched() {
  for (const Rotary& rotary : rotaries_) {
    const auto* switched = std::get_if<SwitchedFrequencies>(&rotary.frequencies);
    if (switched == nullptr || !switched->restarts) continue;
    for (Sequence* sequence : sequences_) {
      if (rotary.regime(basis(*sequence)) == rotary.regime(sequence->length())) continue;
      sequence->restarted_at = sequence->length();
      sequence->computed = 0;
      table_.release(sequence->pages);
    }
  }
}

void Scheduler::make_room() {
  for (int index = 0; index < running_; ++index) {
    Sequence& sequence = *sequences_[index];
    while (index < running_ && std::ssize(sequence.pages) < pages_for(sequence)) {
      if (!table_.grow(sequence.pages)) vacate(*sequences_[--running_]);
    }
  }
}

bool Scheduler::admit(Sequence& sequence) {
  // Rows that want logits must run; rows past a change of frequencies are never shared.
  int reusable = sequence.shares_prefix ? std::min(sequence.length() - 1, sequence.logits_from) : 0;
  if (regime(sequence.length()) != regime(basis(sequence))) {
    reusable = std::min(reusable, basis(sequence));
  }
  if (limits_.cells > 0) {
    if (!take_cells(sequence, reusable)) return false;
    reusable = cells_.length(sequence.start_cell);
  }
  const auto prefix = table_.acquire(std::span(sequence.keys).first(reusable),
                                     regime(basis(sequence)), pages_for(sequence), sequence.pages);
  if (!prefix) {
    release_cells(sequence);
    return false;
  }
  if (prefix->copy) copies_.push_back(*prefix->copy);
  sequence.computed = prefix->rows < sequence.layout.two_way ? 0 : prefix->rows;
  if (sequence.reused < 0) sequence.reused = sequence.computed;
  return true;
}

// A snapshot is of use only as far as the pages have the same prefix.
bool Scheduler::take_cells(Sequence& sequence, int reusable) {
  const std::int64_t prompt_regime = regime(basis(sequence));
  const std::span keys(sequence.keys);
  const int cached = table_.cached_rows(keys.first(reusable), prompt_regime);
  sequence.start_cell = cells_.acquire(keys.first(cached), prompt_regime);
  const int start = cells_.length(sequence.start_cell);
  sequence.branch = cached - start > kPromptTail ? cached : 0;
  // A caller that adds a token at a time is about to leave a better snapshot.
  if (start > 0 && sequence.length() - start >= kPromptTail) cells_.renew(sequence.start_cell);
  sequence.cell = cells_.take();
  if (sequence.cell == kNoCell) release_cells(sequence);
  return sequence.cell != kNoCell;
}

// Gives up the sequence's pages and cell, with what they hold left for later ones.
void Scheduler::vacate(Sequence& sequence) {
  table_.release(sequence.pages);
  if (sequence.cell != kNoCell && sequence.start_cell == kNoCell) {
    publish_cell(sequence, sequence.cell, sequence.computed, CellTable::Demand::likely);
  }
  release_cells(sequence);
}

void Scheduler::release_cells(Sequence& sequence) {
  cells_.release(std::exchange(sequence.cell, kNoCell));
  cells_.release(std::exchange(sequence.start_cell, kNoCell));
}

void Scheduler::publish_cell(const Sequence& sequence, CellId cell, int length,
                             CellTable::Demand demand) {
  if (!sequence.shares_prefix || length == 0) return;
  cells_.publish(cell, std::span(sequence.keys).first(length), regime(basis(sequence)), demand);
}

std::span<const Snapshot> Scheduler::plan_snapshots(const Sequence& sequence, int rows) {
  if (sequence.cell == kNoCell || !sequence.shares_prefix) return {};
  const std::size_t first = snapshots_.size();
  for (int row = 1; row <= rows; ++row) {
    const int length = sequence.computed + row;
    if (length % kSnapshotInterval != 0 && !is_likely_branch(sequence, length)) continue;
    if (const CellId cell = cells_.take(); cell != kNoCell) snapshots_.push_back({row, cell});
  }
  return std::span(snapshots_).subspan(first);
}

void Scheduler::schedule(Sequence& sequence) {
  const int first_row = static_cast<int>(tokens_.size());
  // Rows that see one another run together: again and again, if more want logits than a step gives.
  const int two_way = sequence.layout.two_way;
  if (first_row + two_way - sequence.computed > limits_.rows) return;
  sequence.repeats = false;
  for (int position = sequence.computed;
       position < sequence.length() && std::ssize(tokens_) < limits_.rows; ++position) {
    if (position >= sequence.logits_from || position == sequence.length() - 1) {
      if (std::ssize(picked_) < limits_.picked_rows) {
        picked_.push_back(static_cast<std::int32_t>(tokens_.size()));
        owners_.push_back(&sequence);
      } else if (position < two_way) {
        sequence.repeats = true;
      } else {
        break;
      }
    }
    tokens_.push_back(sequence.tokens[position]);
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
       .pages = sequence.pages,
       .two_way = two_way,
       .start_cell = sequence.start_cell != kNoCell ? sequence.start_cell : sequence.cell,
       .end_cell = sequence.cell,
       .snapshots = plan_snapshots(sequence, rows)});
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
      publish_cell(sequence, cell, length, is_likely_branch(sequence, length) ? likely : possible);
      cells_.release(cell);
    }
    if (!sequence.shares_prefix) continue;
    const std::int64_t prompt_regime = regime(basis(sequence));
    int end = sequence.computed;
    while (end > std::max(first, basis(sequence)) && regime(end) != prompt_regime) --end;
    table_.publish(sequence.pages, std::span(sequence.keys).first(end), first, prompt_regime);
  }
}

// No regime falls as the length grows, so two sums are equal only if all their terms are.
std::int64_t Scheduler::regime(int length) const {
  std::int64_t sum = 0;
  for (const Rotary& rotary : rotaries_) sum += rotary.regime(length);
  return sum;
}

}  // namespace nybble
