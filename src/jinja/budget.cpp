#include "jinja/budget.h"

#include <algorithm>

namespace nybble::text::jinja {
namespace {

Budget*& active() {
  thread_local Budget* budget = nullptr;
  return budget;
}

}  // namespace

Budget::Budget(const Limits& limits) : limits_(limits) { active() = this; }

Budget::~Budget() { active() = nullptr; }

void Budget::fit_to_input() {
  constexpr std::uint64_t kLeastSteps = 5'000'000;
  // Templates scan all messages for each, or copy the whole prompt so far.
  constexpr std::uint64_t kStepsPerInputStep = 2000;
  limits_.steps = std::min(limits_.steps, kLeastSteps + kStepsPerInputStep * steps_);
}

void Budget::spend(std::uint64_t steps) {
  Budget* budget = active();
  if (budget == nullptr) return;
  if (steps > budget->limits_.steps - budget->steps_) {
    reject("rendering takes more than the limit of {} steps", budget->limits_.steps);
  }
  budget->steps_ += steps;
}

void Budget::check_text_size(std::size_t bytes) {
  const Budget* budget = active();
  if (budget != nullptr && bytes > budget->limits_.text_bytes) {
    reject("a text grows past the limit of {} bytes", budget->limits_.text_bytes);
  }
}

Reservation::~Reservation() {
  if (bytes_ != 0) active()->memory_bytes_ -= bytes_;
}

void Reservation::grow(std::size_t bytes) {
  Budget* budget = active();
  if (budget == nullptr) return;
  if (bytes > budget->limits_.memory_bytes - budget->memory_bytes_) {
    reject("rendering needs more than the limit of {} bytes of memory",
           budget->limits_.memory_bytes);
  }
  budget->memory_bytes_ += bytes;
  bytes_ += bytes;
}

}  // namespace nybble::text::jinja
