#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "base/error.h"

namespace nybble::text::jinja {

inline constexpr std::size_t kMaxSourceBytes = std::size_t{1} << 20;
inline constexpr int kMaxSyntaxDepth = 100;         // brackets and tags inside one another
inline constexpr int kMaxExpressionHeight = 256;    // operators applied one to another's result
inline constexpr int kMaxEvaluationDepth = 512;     // tags, operators and macro calls in progress
inline constexpr int kMaxValueDepth = 160;          // lists and dicts inside one another
inline constexpr std::int64_t kMaxRange = 100'000;  // as in Jinja's own sandbox

// What one rendering may use.
struct Limits {
  std::uint64_t steps = 100'000'000;  // one for a tag, an operator, an item or 32 bytes of text
  std::size_t text_bytes = std::size_t{64} << 20;  // of any one string, the output included
  std::size_t memory_bytes = std::size_t{256} << 20;
};

// Charges everything that this thread does with values, for as long as it lives. Values charge for
// themselves, so no filter can forget to. With no Budget alive, as in parsing, all is free.
class Budget {
 public:
  explicit Budget(const Limits& limits);
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();

  // Once the variables are read: lowers the steps to what a conversation of their size can need, so
  // that a template that never ends is soon found out.
  void fit_to_input();

  static void spend(std::uint64_t steps = 1);
  static void spend_on_bytes(std::size_t bytes) { spend(1 + bytes / 32); }
  static void check_text_size(std::size_t bytes);

 private:
  friend class Reservation;

  Limits limits_;
  std::uint64_t steps_ = 0;
  std::size_t memory_bytes_ = 0;
};

// Memory held against the thread's Budget, which must outlive it.
class Reservation {
 public:
  Reservation() = default;
  Reservation(const Reservation& other) { grow(other.bytes_); }
  Reservation(Reservation&& other) noexcept : bytes_(std::exchange(other.bytes_, 0)) {}
  Reservation& operator=(Reservation other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Reservation();

  void grow(std::size_t bytes);

 private:
  std::size_t bytes_ = 0;
};

// One level of a recursion that may not go deeper than `limit`.
class Nesting {
 public:
  Nesting(int& depth, int limit) : depth_(depth) {
    if (depth >= limit) {
      fail(ErrorKind::unsupported, "the template nests deeper than the limit of {} levels", limit);
    }
    ++depth;
  }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --depth_; }

 private:
  int& depth_;
};

// An error that Jinja would raise too. Template adds the file and the line to these.
template <typename... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorKind::invalid_argument, format, std::forward<Args>(args)...);
}

// Something that Jinja may well do and we do not.
template <typename... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorKind::unsupported, "{} is not supported",
       fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace nybble::text::jinja
