// Which sequences run, and in what order. scheduler_cache.cpp and scheduler_rows.cpp have the rest.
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

// An extra choice that so many new requests have passed counts as one of them, or a server that is
// always busy would never finish it.
constexpr int kMostPassed = 64;

// A sequence makes way for those of an earlier rank.
enum class Rank : std::uint8_t { request, extra_choice, paused };

Rank rank_of(const Sequence* sequence) {
  if (sequence->paused) return Rank::paused;
  return sequence->extra_choice && sequence->passed < kMostPassed ? Rank::extra_choice
                                                                  : Rank::request;
}

// Keeps the order within a rank. Unlike std::stable_sort, it allocates nothing.
void sort_by_rank(std::span<Sequence*> sequences) {
  for (auto next = sequences.begin(); next != sequences.end(); ++next) {
    const auto place =
        std::ranges::upper_bound(sequences.begin(), next, rank_of(*next), {}, rank_of);
    std::rotate(place, next, next + 1);
  }
}

}  // namespace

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
  copies_.reserve(kCachePools.size() * limits.sequences);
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

int Scheduler::unpaused() const {
  return static_cast<int>(std::ranges::count(sequences_, false, &Sequence::paused));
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
  snapshots_.clear();
  held_up_ = false;

  restart_switched();
  sort_by_rank(std::span(sequences_).first(running_));
  make_room();
  admit_before_later_ranks();
  for (Sequence* sequence : std::span(sequences_).first(running_)) {
    if (!sequence->paused && sequence->length() - sequence->computed <= 1)
      schedule(*sequence, limits_.rows);
  }
  const int decoded = static_cast<int>(tokens_.size());
  const int short_end = std::max(kShortStepRows, decoded + kLeastPromptRows);
  schedule_prompts(short_steps && decoded > 0 ? std::min(short_end, limits_.rows) : limits_.rows);
  return {.batch = {tokens_, positions_, spliced_, parts_, picked_, coordinates_},
          .sequences = part_owners_,
          .owners = owners_,
          .copies = copies_};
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

// Admits the first waiting sequence ahead of running ones of a later rank, which make way as far as
// it needs their places and pages. It still waits for the prompts of its own rank, which may
// compute its prefix.
void Scheduler::admit_before_later_ranks() {
  sort_by_rank(std::span(sequences_).subspan(running_));
  if (running_ == std::ssize(sequences_)) return;
  const Sequence* first = sequences_[running_];
  const auto goes_before = [&](const Sequence* other) {
    return rank_of(other) <= rank_of(first) && other->length() - other->computed > 1;
  };
  if (std::ranges::any_of(std::span(sequences_).first(running_), goes_before)) return;
  while (running_ > 0 && rank_of(sequences_[running_ - 1]) > rank_of(first)) {
    if (running_ < limits_.sequences && start_running(running_)) {
      sort_by_rank(std::span(sequences_).first(running_));
      return;
    }
    vacate(*sequences_[--running_]);
    sort_by_rank(std::span(sequences_).subspan(running_));
  }
}

// Makes the waiting sequence at `index` the last of the running ones, if the cache has room for it.
bool Scheduler::start_running(int index) {
  const auto place = sequences_.begin() + index;
  const bool is_new_request = (*place)->reused < 0 && !(*place)->extra_choice;
  if (!admit(**place)) return false;
  std::rotate(sequences_.begin() + running_++, place, place + 1);
  for (Sequence* waiting : std::span(sequences_).subspan(running_)) {
    if (is_new_request && rank_of(waiting) == Rank::extra_choice) ++waiting->passed;
  }
  return true;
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
  while (rows_free() > 0 && may_admit() && start_running(running_)) {
    schedule(*sequences_[running_ - 1], end_row);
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
      if (other.paused) continue;
      int rows = other.rows_left();
      if (index >= running_) {
        const auto reusable = std::span(other.keys).first(reusable_rows(other));
        rows = other.length() - table_.cached_rows(reusable, root_of(other));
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
    if (chosen >= running_ && !start_running(chosen)) return;
    schedule(sequence, end_row);
    if (awaits_rows(&sequence)) return;  // the step has no room for it
  }
}

// Whether a running sequence has rows left, and none in the step that is being planned.
bool Scheduler::awaits_rows(const Sequence* sequence) const {
  return !sequence->paused && sequence->rows_left() > 0 &&
         std::ranges::count(part_owners_, sequence) == 0;
}

bool Scheduler::may_admit() const {
  return !held_up_ && running_ < std::min(limits_.sequences, static_cast<int>(sequences_.size())) &&
         !sequences_[running_]->paused;
}

}  // namespace nybble
