#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "nybble/request.h"

namespace nybble::detail {

// Carries one request's events from the engine's thread to its reader. The engine never waits for a
// slow reader, and allocates for a plain token only when the reader is thousands behind. Unread
// events are all kept: one with logits holds a float for each row of the head.
class Channel {
 public:
  Channel(int max_tokens, std::shared_ptr<void> keep_alive);

  // The engine's side.
  double seconds() const;
  void send(Event event, std::string_view text = {});
  void fail(std::exception_ptr error);
  bool closed() const { return closed_; }

  // The reader's side.
  std::optional<Event> receive();
  bool wait(double seconds);
  void close();
  void cancel();  // from any thread

 private:
  // A plain token's whole event, with its text in text_. Any other has the rest in larger_.
  struct Entry {
    double seconds = 0;
    TokenId token = 0;
    float logprob = 0;
    std::uint32_t text_bytes = 0;
    bool plain = true;
  };

  bool ready() const { return read_entries_ < entries_.size() || ended_; }

  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::atomic<bool> closed_ = false;
  std::shared_ptr<void> keep_alive_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Entry> entries_;
  std::string text_;
  std::deque<Event> larger_;
  std::size_t read_entries_ = 0;
  std::size_t read_bytes_ = 0;
  bool ended_ = false;
  std::exception_ptr error_;
};

}  // namespace nybble::detail

namespace nybble {

// Only inside a catch block: the exception as an Error, for a channel to carry.
std::exception_ptr current_error();

}  // namespace nybble
