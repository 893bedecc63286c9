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

// What the engine's thread sleeps on. Channels share it, since a stream may outlive its engine.
struct Wakeup {
  std::mutex mutex;
  std::condition_variable posted;
};

// Carries one request's events from the engine's thread to its reader. Sending never blocks, and
// allocates for a plain token only when the reader is thousands behind. The engine leaves the
// request out of its steps while the channel is full.
class Channel {
 public:
  Channel(int max_tokens, std::shared_ptr<void> keep_alive, std::shared_ptr<Wakeup> engine);

  // The engine's side.
  double seconds() const;
  void send(Event event, std::string_view text = {});
  void fail(std::exception_ptr error);
  bool closed() const { return closed_; }
  bool full() const { return unread_bytes_ >= kMostUnreadBytes; }

  // The reader's side.
  std::optional<Event> receive();
  bool wait(double seconds);
  void close();
  void cancel();  // from any thread

 private:
  // More than one step's logits, so that a reader that keeps up never makes its request wait.
  static constexpr std::size_t kMostUnreadBytes = 32'000'000;

  // One queued event. A plain token is stored here, with its text in text_. Any other event has the
  // rest of its data in larger_.
  struct Entry {
    double seconds = 0;
    TokenId token = 0;
    float logprob = 0;
    std::uint32_t text_bytes = 0;
    bool plain = true;
  };

  bool ready() const { return read_entries_ < entries_.size() || ended_; }
  void wake_engine();

  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::atomic<bool> closed_ = false;
  std::atomic<std::size_t> unread_bytes_ = 0;  // of larger_
  std::shared_ptr<void> keep_alive_;
  std::shared_ptr<Wakeup> engine_;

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
