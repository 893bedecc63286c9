#include "engine/channel.h"

#include <algorithm>
#include <new>
#include <span>
#include <utility>

#include "nybble/error.h"

namespace nybble {
namespace detail {

// Four times the average. Only a reader that is far behind on unusual text makes the buffer grow.
constexpr std::size_t kTextBytesPerToken = 16;
constexpr int kReservedTokens = 4096;  // 160 kB, however long the reply may get

namespace {

std::size_t event_bytes(const Event& event) {
  return sizeof event + std::span(event.logits).size_bytes() +
         std::span(event.top_logprobs).size_bytes();
}

}  // namespace

Channel::Channel(int max_tokens, std::shared_ptr<void> keep_alive, std::shared_ptr<Wakeup> engine)
    : keep_alive_(std::move(keep_alive)), engine_(std::move(engine)) {
  const auto tokens = static_cast<std::size_t>(std::min(max_tokens, kReservedTokens));
  entries_.reserve(tokens + 1);
  text_.reserve(1024 + kTextBytesPerToken * tokens);
}

double Channel::seconds() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

void Channel::send(Event event, std::string_view text) {
  const Entry entry{.seconds = seconds(),
                    .token = event.token,
                    .logprob = event.logprob,
                    .text_bytes = static_cast<std::uint32_t>(text.size()),
                    .plain = event.kind == Event::Kind::token && event.top_logprobs.empty() &&
                             event.reasoning.empty() && event.tool_calls.empty()};
  {
    const std::scoped_lock lock(mutex_);
    if (ended_) return;
    const bool last = event.kind == Event::Kind::finished;
    if (!entry.plain) unread_bytes_ += event_bytes(larger_.emplace_back(std::move(event)));
    text_ += text;
    entries_.push_back(entry);
    ended_ = last;
  }
  changed_.notify_all();
}

void Channel::fail(std::exception_ptr error) {
  {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(ended_, true)) return;
    error_ = std::move(error);
  }
  changed_.notify_all();
}

std::optional<Event> Channel::receive() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return ready(); });
  if (read_entries_ == entries_.size()) {
    if (error_) std::rethrow_exception(error_);
    return std::nullopt;
  }
  const Entry entry = entries_[read_entries_++];
  Event event{.token = entry.token, .logprob = entry.logprob};
  const bool was_full = full();
  if (!entry.plain) {
    event = std::move(larger_.front());
    larger_.pop_front();
    unread_bytes_ -= event_bytes(event);
  }
  event.seconds = entry.seconds;
  event.text.assign(text_, read_bytes_, entry.text_bytes);
  read_bytes_ += entry.text_bytes;
  if (read_entries_ == entries_.size()) {
    entries_.clear();
    text_.clear();
    read_entries_ = read_bytes_ = 0;
  }
  const bool has_room_again = was_full && !full();
  lock.unlock();
  if (has_room_again) wake_engine();
  return event;
}

// With the lock, so that the engine is not between looking at this channel and falling asleep.
void Channel::wake_engine() {
  const std::scoped_lock lock(engine_->mutex);
  engine_->posted.notify_one();
}

bool Channel::wait(double seconds) {
  constexpr double kLongest = 1e9;  // more would overflow the clock
  const std::chrono::duration<double> limit(seconds > 0 ? std::min(seconds, kLongest) : 0);
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, limit, [&] { return ready(); });
}

// The model is let go here, on the reader's thread: the engine's thread cannot join itself.
void Channel::close() {
  closed_ = true;
  wake_engine();
  keep_alive_.reset();
}

void Channel::cancel() {
  closed_ = true;
  fail(std::make_exception_ptr(Error(ErrorKind::cancelled, "the request was cancelled")));
  wake_engine();
}

}  // namespace detail

std::exception_ptr current_error() {
  try {
    throw;
  } catch (const Error&) {
    return std::current_exception();
  } catch (const std::bad_alloc&) {
    return std::make_exception_ptr(Error(ErrorKind::out_of_memory, "out of memory"));
  } catch (const std::exception& error) {
    return std::make_exception_ptr(Error(ErrorKind::internal, error.what()));
  }
}

Stream::Stream(std::shared_ptr<detail::Channel> channel) : channel_(std::move(channel)) {}

Stream& Stream::operator=(Stream&& other) noexcept {
  Stream taken(std::move(other));
  std::swap(channel_, taken.channel_);
  return *this;
}

Stream::~Stream() {
  if (channel_) channel_->close();
}

std::optional<Event> Stream::next() { return channel_ ? channel_->receive() : std::nullopt; }

bool Stream::wait(double seconds) { return !channel_ || channel_->wait(seconds); }

void Stream::cancel() {
  if (channel_) channel_->cancel();
}

}  // namespace nybble
