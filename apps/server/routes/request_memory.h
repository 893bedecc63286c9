#pragma once

#include <atomic>
#include <cstddef>
#include <string_view>

#include "server/routes/routes.h"

// One budget for the memory that requests take besides the models' plan: their bodies, what is made
// of those, and the replies that wait to be sent. The sizes are estimates.
namespace nybble::server {

// A body is held once as text, with room to grow, and later as JSON and as decoded images.
inline constexpr std::size_t kHeldBytesPerBodyByte = 2;

// The further memory that turning a body into a prompt takes for a moment.
std::size_t bytes_to_read(std::string_view body);

// Safe from several threads.
class RequestMemory {
 public:
  explicit RequestMemory(const RouteOptions& options);

  std::size_t held() const { return held_; }

 private:
  friend class Charge;

  const std::size_t limit_;
  std::atomic<std::size_t> held_ = 0;
};

// One request's share of the budget, used by one thread at a time. It must outlive the memory that
// it accounts for, since its destructor returns free pages to the system.
class Charge {
 public:
  explicit Charge(RequestMemory& memory) : memory_(memory) {}
  Charge(const Charge&) = delete;
  Charge& operator=(const Charge&) = delete;
  ~Charge();

  // These three throw a Refusal with status 503 if the budget has no room.
  void check_room(std::size_t bytes) const;  // takes nothing
  void add(std::size_t bytes);
  void add_scratch(std::size_t bytes);  // until drop_scratch() or settle()

  void drop_scratch();

  // Sets the share to exactly `bytes`. Never throws, since the memory is already in use.
  void settle(std::size_t bytes);

 private:
  void check_room(std::size_t bytes, std::size_t held_by_all) const;

  RequestMemory& memory_;
  std::size_t bytes_ = 0;
  std::size_t scratch_bytes_ = 0;  // of bytes_
  std::size_t peak_bytes_ = 0;
};

}  // namespace nybble::server
