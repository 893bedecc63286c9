#include "engine/scheduler.h"

#include <algorithm>
#include <utility>

#include "base/checked.h"

namespace nybble {
namespace {

// While others decode, a step fills one band of the CPU's products. It then takes a quarter of the
// time of a whole step, and still multiplies at nine tenths of the rate.
constexpr int kShortStepRows = 64;
constexpr int kLeastPromptRows = 32;

// The rows that need pages now. Those after a prompt wait for its compaction.
int paged_length(const Sequence& sequence) {
  return sequence.compacts_at() > 0 ? sequence.compacts_at() : sequence.length();
}

int pages_for(const Sequence& sequence) {
  return divide_up(paged_length(sequence) - sequence.dropped, kPageTokens);
}

// What is computed from a compacted cache is of no use to others.
bool offers(const Sequence& sequence) { return sequence.shares_prefix && sequence.dropped == 0; }

// The length that chooses the frequencies of its earlier rows.
int basis(const Sequence& sequence) {
  return std::max(sequence.prompt_length, sequence.restarted_at);
}

bool is_likely_branch(const Sequence& sequence, int length) {
  return length == sequence.branch || length == sequence.prompt_length - kPromptTail;
}

// The cell for the recurrent state after so many rows, which are all its own or end in guesses.
CellId cell_after(const Sequence& sequence, int length) {
  const int guessed = length - sequence.length();
  return guessed > 0 && sequence.cell != kNoCell ? sequence.guesses.cells[guessed - 1]
                                                 : sequence.cell;
}

}  // namespace

int Guesses::right(std::span<const std::int32_t> text) const {
  if (tokens.empty()) return 0;
  return static_cast<int>(std::ranges::mismatch(tokens, text.subspan(first)).in1 - tokens.begin());
}

void Scheduler::Step::run(Executor& executor, std::span<float> logits) const {
  for (const PageCopy& copy : copies) executor.copy_page(copy.from, copy.to, copy.count);
  for (const auto& [from, to, count] : window_copies) executor.copy_window_page(from, to, count);
  executor.run(batch, logits);
}

Scheduler::Scheduler(const Limits& limits, std::vector<Rotary> rotaries)
    : limits_(limits), rotaries_(std::move(rotaries)), table_(limits), cells_(limits.cells) {
  tokens_.reserve(limits.rows);
  positions_.reserve(limits.rows);
  coordinates_.reserve(limits.rows);
  spliced_.reserve(limits.rows);
  picked_.reserve(limits.picked_rows);
  owners_.reserve(limits.picked_rows);
  parts_.reserve(limits.sequences);
  part_owners_.reserve(limits.sequences);
  copies_.reserve(limits.sequences);
  window_copies_.reserve(limits.sequences);
  snapshots_.reserve(limits.cells);
}

void Scheduler::add(Sequence& sequence) {
  const int most = divide_up(limits_.context, kPageTokens);
  sequence.pages.reserve(most);
  if (table_.windows().exists()) sequence.window.pages.reserve(most);
  if (sequence.compress_cache > 0) sequence.compacted_pages.reserve(most);
  sequence.guesses.tokens.reserve(limits_.picked_rows);
  sequence.guesses.cells.reserve(limits_.picked_rows);
  sequences_.push_back(&sequence);
}

void Scheduler::remove(Sequence& sequence) {
  const auto place = std::ranges::find(sequences_, &sequence);
  if (place - sequences_.begin() < running_) --running_;
  vacate(sequence);
  sequences_.erase(place);
}

bool Scheduler::insert(Sequence& sequence, const std::function<void()>& write) {
  const int length = sequence.length();
  sequence.cell = cells_.take();
  const bool taken = table_.acquire({}, 0, pages_for(sequence), sequence.pages, sequence.window) &&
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

void Scheduler::reset() {
  while (!sequences_.empty()) remove(*sequences_.back());
  table_.forget();
  cells_.forget();
}

Scheduler::Step Scheduler::plan(bool short_steps) {
  tokens_.clear();
  positions_.clear();
  coordinates_.clear();
  spliced_.clear();
  picked_.clear();
  owners_.clear();
  parts_.clear();
  part_owners_.clear();
  copies_.clear();
  window_copies_.clear();
  snapshots_.clear();
  held_up_ = false;

  restart_switched();
  make_room();
  for (Sequence* sequence : std::span(sequences_).first(running_)) {
    if (sequence->length() - sequence->computed <= 1) schedule(*sequence, limits_.rows);
  }
  const int decoded = static_cast<int>(tokens_.size());
  const int short_end = std::max(kShortStepRows, decoded + kLeastPromptRows);
  schedule_prompts(short_steps && decoded > 0 ? std::min(short_end, limits_.rows) : limits_.rows);
  return {.batch = {tokens_, positions_, spliced_, parts_, picked_, coordinates_},
          .sequences = part_owners_,
          .owners = owners_,
          .copies = copies_,
          .window_copies = window_copies_};
}

void Scheduler::schedule_prompts(int end_row) {
  const auto rows_free = [&] { return end_row - static_cast<int>(tokens_.size()); };
  for (int index = 0; index < running_ && rows_free() > 0; ++index) {
    Sequence& sequence = *sequences_[index];
    if (!awaits_rows(&sequence)) continue;
    if (sequence.rows_left() > rows_free()) {
      let_shorter_pass(sequence, end_row - divide_up(rows_free(), 2));
    }
    schedule(sequence, end_row);
  }
  // A sequence is admitted only once the step has rows for it: by then it may find its prefix
  // computed by an older one.
  while (rows_free() > 0 && may_admit() && admit(*sequences_[running_])) {
    schedule(*sequences_[running_++], end_row);
  }
}

// The shortest first. One that is still waiting must have at most half as much to compute, so one
// that shares the long prompt's text waits to reuse it.
void Scheduler::let_shorter_pass(const Sequence& long_prompt, int end_row) {
  while (std::ssize(tokens_) < end_row) {
    const int candidates = may_admit() ? static_cast<int>(sequences_.size()) : running_;
    int fewest = long_prompt.rows_left();
    int chosen = -1;
    for (int index = 0; index < candidates; ++index) {
      const Sequence& other = *sequences_[index];
      int rows = other.rows_left();
      if (index >= running_) {
        const auto reusable = std::span(other.keys).first(reusable_rows(other));
        rows = other.length() - table_.cached_rows(reusable, regime(basis(other)));
        if (rows > long_prompt.rows_left() / 2) continue;
      } else if (!awaits_rows(&other)) {
        continue;
      }
      if (rows >= fewest) continue;
      fewest = rows;
      chosen = index;
    }
    if (chosen < 0) return;
    Sequence& sequence = *sequences_[chosen];
    if (chosen >= running_) {
      if (!admit(sequence)) return;
      const auto place = sequences_.begin() + chosen;
      std::rotate(sequences_.begin() + running_++, place, place + 1);
    }
    schedule(sequence, end_row);
    if (awaits_rows(&sequence)) return;  // the step has no room for it
  }
}

// Of a running sequence: it has rows left, and none in the step that is being planned.
bool Scheduler::awaits_rows(const Sequence* sequence) const {
  return sequence->rows_left() > 0 && std::ranges::count(part_owners_, sequence) == 0;
}

bool Scheduler::may_admit() const {
  return !held_up_ && running_ < std::min(limits_.sequences, static_cast<int>(sequences_.size()));
}

int Scheduler::guess_room(const Sequence& sequence) const {
  if (sequence.computed < sequence.length() - 1 ||
      std::ranges::count(std::span(sequences_).first(running_), &sequence) == 0) {
    return 0;
  }
  const int sharing = std::min(limits_.sequences, static_cast<int>(sequences_.size()));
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

// Whether the sequence would be computed anew at that length.
bool Scheduler::restarts(const Sequence& sequence, int length) const {
  return std::ranges::any_of(rotaries_, [&](const Rotary& rotary) {
    const auto* switched = std::get_if<SwitchedFrequencies>(&rotary.frequencies);
    return switched != nullptr && switched->restarts &&
           rotary.regime(basis(sequence)) != rotary.regime(length);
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

void Scheduler::make_room() {
  for (Sequence* sequence : std::span(sequences_).first(running_)) {
    table_.windows().slide(sequence->window, std::min(sequence->computed, sequence->length()),
                           sequence->prompt_length);
  }
  for (int index = 0; index < running_; ++index) {
    while (index < running_ && !take_pages(*sequences_[index])) vacate(*sequences_[--running_]);
  }
}

// All that the sequence's next step can need. It keeps what it got, even if that is too little.
bool Scheduler::take_pages(Sequence& sequence) {
  while (std::ssize(sequence.pages) < pages_for(sequence)) {
    if (!table_.grow(sequence.pages)) return false;
  }
  const int end = std::min(paged_length(sequence), sequence.computed + limits_.rows);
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
  const bool changed = regime(sequence.length()) != regime(basis(sequence));
  return changed ? std::min(rows, basis(sequence)) : rows;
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
  const auto prefix =
      table_.acquire(std::span(sequence.keys).first(reusable), regime(basis(sequence)),
                     pages_for(sequence), sequence.pages, sequence.window);
  if (!prefix) {
    release_cells(sequence);
    return false;
  }
  if (prefix->copy) copies_.push_back(*prefix->copy);
  if (prefix->window_copy) window_copies_.push_back(*prefix->window_copy);
  sequence.computed = prefix->rows < sequence.layout.two_way ? 0 : prefix->rows;
  if (sequence.reused < 0) sequence.reused = sequence.computed;
  take_pages(sequence);  // acquire() saw to it that the window can grow
  return true;
}

// A snapshot is of use only as far as the pages have the same prefix, and where they have its
// window.
bool Scheduler::take_cells(Sequence& sequence, int reusable) {
  const std::int64_t prompt_regime = regime(basis(sequence));
  const std::span keys(sequence.keys);
  const int cached = table_.cached_rows(keys.first(reusable), prompt_regime);
  sequence.start_cell = cells_.acquire(keys.first(cached), prompt_regime);
  int start = cells_.length(sequence.start_cell);
  while (table_.windows().exists() &&
         table_.cached_rows(keys.first(start), prompt_regime) < start) {
    cells_.release(sequence.start_cell);
    sequence.start_cell = cells_.acquire(keys.first(start - 1), prompt_regime);
    start = cells_.length(sequence.start_cell);
  }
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

void Scheduler::release_pages(Sequence& sequence) {
  table_.release(sequence.pages);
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
  if (!offers(sequence) || length == 0) return;
  cells_.publish(cell, std::span(sequence.keys).first(length), regime(basis(sequence)), demand);
}

std::span<const Snapshot> Scheduler::plan_snapshots(const Sequence& sequence, int rows) {
  if (sequence.cell == kNoCell) return {};
  const std::size_t first = snapshots_.size();
  for (int row = 1; row <= rows; ++row) {
    const int length = sequence.computed + row;
    if (offers(sequence) &&
        (length % kSnapshotInterval == 0 || is_likely_branch(sequence, length))) {
      if (const CellId cell = cells_.take(); cell != kNoCell) snapshots_.push_back({row, cell});
    }
    // A guess follows, and the state may have to come back here.
    if (length >= sequence.length() && row < rows) {
      snapshots_.push_back({row, cell_after(sequence, length)});
    }
  }
  return std::span(snapshots_).subspan(first);
}

// About `wanted`. The rows that a compaction observes come all together, and end the sequence's
// part of the step.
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
       .pages = sequence.pages,
       .two_way = two_way,
       .start_cell = sequence.start_cell != kNoCell ? sequence.start_cell
                                                    : cell_after(sequence, sequence.computed),
       .end_cell = cell_after(sequence, sequence.computed + rows),
       .snapshots = plan_snapshots(sequence, rows),
       .window_pages = sequence.window.pages,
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
      if (cell == cell_after(sequence, length)) continue;
      publish_cell(sequence, cell, length, is_likely_branch(sequence, length) ? likely : possible);
      cells_.release(cell);
    }
    publish_rows(sequence, first);
    if (const int kept = parts_[index].compaction.kept; kept > 0) {
      table_.release(sequence.pages);
      sequence.pages.swap(sequence.compacted_pages);
      sequence.dropped = sequence.computed - kept;
    }
  }
}

// Offers the computed rows from `first` on to later sequences, but for those of guesses.
void Scheduler::publish_rows(Sequence& sequence, int first) {
  if (!offers(sequence)) return;
  const std::int64_t prompt_regime = regime(basis(sequence));
  int end = std::min(sequence.computed, sequence.length());
  while (end > std::max(first, basis(sequence)) && regime(end) != prompt_regime) --end;
  table_.publish(sequence.pages, sequence.window, std::span(sequence.keys).first(end), first,
                 prompt_regime);
}

// No regime falls as the length grows, so two sums are equal only if all their terms are.
std::int64_t Scheduler::regime(int length) const {
  std::int64_t sum = 0;
  for (const Rotary& rotary : rotaries_) sum += rotary.regime(length);
  return sum;
}

}  // namespace nybble
