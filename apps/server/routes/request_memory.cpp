#include "server/routes/request_memory.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "base/heap.h"
#include "server/routes/fields.h"
#include "server/routes/refusal.h"

namespace nybble::server {
namespace {

constexpr std::size_t kUsualRequestMemory = std::size_t{512} << 20;
constexpr std::size_t kLargestBodiesInBudget = 16;

// A request that holds more may not take the last eighth of the budget. So uploads that never end
// do not shut out ordinary chats.
constexpr std::size_t kSmallRequestBytes = 1 << 20;

std::size_t budget_of(const RouteOptions& options) {
  if (options.max_request_memory > 0) return options.max_request_memory;
  constexpr std::size_t kMost = std::numeric_limits<std::size_t>::max() / kLargestBodiesInBudget;
  return std::max(kUsualRequestMemory,
                  kLargestBodiesInBudget * std::min(options.max_body_bytes, kMost));
}

}  // namespace

std::size_t bytes_to_read(std::string_view body) {
  constexpr std::size_t kCopiesOfText = 5;     // in the parser, the template and the tokenizer
  constexpr std::size_t kBytesPerValue = 448;  // a message is built three times on its way
  const std::size_t values =
      std::ranges::count_if(body, [](char c) { return c == ',' || c == '[' || c == '{'; });
  return kCopiesOfText * body.size() + kBytesPerValue * std::min(values, kMaxBodyValues);
}

RequestMemory::RequestMemory(const RouteOptions& options) : limit_(budget_of(options)) {}

// A small request leaves little behind, so a busy server does not stop for it.
Charge::~Charge() {
  const bool all_ended = (memory_.held_ -= bytes_) == 0;
  if (peak_bytes_ > (all_ended ? 0 : kSmallRequestBytes)) trim_heap();
}

void Charge::check_room(std::size_t bytes, std::size_t held_by_all) const {
  const std::size_t limit = memory_.limit_;
  const std::size_t own = bytes_ + bytes;
  const std::size_t usable = own > kSmallRequestBytes ? limit - limit / 8 : limit;
  if (bytes == 0 || held_by_all + bytes <= usable) return;
  throw Refusal(503,
                fmt::format("the server has {} bytes of memory for requests, and {}", limit,
                            own > usable ? "this one needs more; send less, stream a long reply, "
                                           "or raise --max-request-memory"
                                         : "others have taken them; try again soon"),
                "", "out_of_request_memory");
}

void Charge::check_room(std::size_t bytes) const { check_room(bytes, memory_.held_); }

void Charge::add(std::size_t bytes) {
  std::size_t held = memory_.held_;
  do {
    check_room(bytes, held);
  } while (!memory_.held_.compare_exchange_weak(held, held + bytes));
  bytes_ += bytes;
  peak_bytes_ = std::max(peak_bytes_, bytes_);
}

void Charge::add_scratch(std::size_t bytes) {
  add(bytes);
  scratch_bytes_ += bytes;
}

void Charge::drop_scratch() { settle(bytes_ - scratch_bytes_); }

void Charge::settle(std::size_t bytes) {
  memory_.held_ += bytes - std::exchange(bytes_, bytes);  // wraps around if it is less
  scratch_bytes_ = 0;
}

}  // namespace nybble::server
