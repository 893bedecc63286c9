#pragma once

#include <chrono>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

// Everything that the program writes goes through here. A terminal never gets a control character
// from a model or a file: it is shown as \u001b, which is also right inside a JSON string.
namespace nybble::cli {

// Wrong usage: exit status 2.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// To standard output. Throws if that fails.
void print(std::string_view text);

// To standard error, as it is.
void print_aside(std::string_view text);

// To standard error, as a line of its own.
void note(std::string_view line);
void report_error(std::string_view message);

// "84.2 MB", in powers of 1000.
std::string format_bytes(std::uint64_t count);

// On a terminal, one line of standard error that is redrawn and at last erased. Elsewhere, a plain
// line every few seconds. Work that ends within a moment shows nothing.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  // `total` is 0 if unknown. `amount` says the same in words, such as "12 MB of 270 MB".
  void show(std::string_view label, std::uint64_t done, std::uint64_t total,
            std::string_view amount);

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point next_draw_ = Clock::now() + std::chrono::milliseconds(200);
};

}  // namespace nybble::cli
