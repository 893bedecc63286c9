#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <string_view>
#include <utility>

// Living with the interpreter: its lock, signals, exceptions, warnings and forks.
namespace nybble::python {

namespace nb = nanobind;

// Gives up the GIL while it lives. Unlike nanobind's own guard, it does not abort the process when
// a daemon thread comes back to an interpreter that is shutting down.
class Unlocked {
 public:
  Unlocked();
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked();
};

// Takes the GIL back for a while, below an Unlocked of the same thread.
class Relocked {
 public:
  Relocked();
  Relocked(const Relocked&) = delete;
  Relocked& operator=(const Relocked&) = delete;
  ~Relocked();
};

template <typename Work>
auto unlocked(const Work& work) {
  const Unlocked guard;
  return work();
}

// These two are callbacks for work that runs without the GIL. They take it back for a moment.
void poll_signals();
void relock_and_warn(std::string_view message);

// The rest need the GIL.

// Runs pending signal handlers, and throws what they raise, such as KeyboardInterrupt.
void check_signals();

// Throws if the warning filters make it an error.
void warn(std::string_view message);

// Valid while `text` lives. Throws for a lone surrogate.
std::string_view utf8(const nb::str& text);

// For messages, which may quote a path that is not UTF-8.
nb::str lossy_text(std::string_view bytes);

// How many forks lie between the import and this process.
int fork_depth();

[[noreturn]] void fail_as_forked();

// Shares an object that has, or waits for, threads. A forked child has none of them, so there the
// object is refused and never destroyed. Make, copy and drop it with the GIL.
template <typename T>
class Threaded {
 public:
  Threaded() = default;
  explicit Threaded(std::unique_ptr<T> value)
      : value_(value.release(), [depth = depth_](T* last) {
          if (depth != fork_depth()) return;
          const Unlocked guard;  // it may wait for a step to end
          std::default_delete<T>()(last);
        }) {}

  bool empty() const { return value_ == nullptr; }
  bool forked() const { return depth_ != fork_depth(); }

  T& get() const {
    if (forked()) fail_as_forked();
    return *value_;
  }

  // For reading what never changes.
  const T& even_if_forked() const { return *value_; }

 private:
  int depth_ = fork_depth();
  std::shared_ptr<T> value_;
};

// Installs the exception translator and the fork hook.
void attach_to_interpreter();

}  // namespace nybble::python
