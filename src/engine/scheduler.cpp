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

}  // namespace

Scheduler::Scheduler(const Limits& limits, std::vector<Rotary> rotaries)
    : limits_(limits), rotaries_(std::move(rotaries)), table_(limits.pages) {
  tokens_.reserve(limits.rows);
  positions_.reserve(limits.rows);
  coordinates_.reserve(limits.rows);
  spliced_.reserve(limits.rows);
  picked_.reserve(limits.picked_rows);
  owners_.reserve(limits.picked_rows);
  parts_.reserve(limits.sequences);
  part_owners_.reserve(limits.sequences);
  copies_.reserve(limits.sequences);
}

void Scheduler::add(Sequence& sequence) {
  sequence.pages.reserve(divide_up(limits_.context, kPageTokens));
  sequences_.push_back(&sequence);
}

void Scheduler::remove(Sequence& sequence) {
  const auto place = std::ranges::find(sequences_, &sequence);
  if (place - sequences_.begin() < running_) --running_;
  table_.release(sequence.pages);
  sequences_.erase(place);
}

void Scheduler::reset() {
  while (!sequences_.empty()) remove(*sequences_.back());
  table_.forget();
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
      if (!table_.grow(sequence.pages)) table_.release(sequences_[--running_]->pages);
    }
  }
}

bool Scheduler::admit(Sequence& sequence) {
  // Rows that want logits must run; rows past a change of frequencies are never shared.
  int reusable = sequence.shares_prefix ? std::min(sequence.length() - 1, sequence.logits_from) : 0;
  if (regime(sequence.length()) != regime(basis(sequence))) {
    reusable = std::min(reusable, basis(sequence));
  }
  const auto prefix = table_.acquire(std::span(sequence.keys).first(reusable),
                                     regime(basis(sequence)), pages_for(sequence), sequence.pages);
  if (!prefix) return false;
  if (prefix->copy) copies_.push_back(*prefix->copy);
  sequence.computed = prefix->rows < sequence.layout.two_way ? 0 : prefix->rows;
  if (sequence.reused < 0) sequence.reused = sequence.computed;
  return true;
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
       .two_way = two_way});
  part_owners_.push_back(&sequence);
}

void Scheduler::commit() {
  for (std::size_t index = 0; index < parts_.size(); ++index) {
    Sequence& sequence = *part_owners_[index];
    if (sequence.repeats) continue;
    const int first = sequence.computed;
    sequence.computed += parts_[index].rows;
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
