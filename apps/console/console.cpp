#include "console/console.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/terminal.h"

namespace nybble::cli {
namespace {

constexpr int kBarColumns = 24;

// C0 but for tab and newline, DEL, and C1. A carriage return could hide what came before it.
std::string without_controls(std::string_view text) {
  std::string shown;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const auto byte = static_cast<unsigned char>(text[at]);
    const auto next = at + 1 < text.size() ? static_cast<unsigned char>(text[at + 1]) : 0U;
    if (byte == 0xC2 && next >= 0x80 && next < 0xA0) {
      shown += fmt::format("\\u{:04x}", next);
      ++at;
    } else if ((byte >= 0x20 && byte != 0x7F) || byte == '\n' || byte == '\t') {
      shown += text[at];
    } else if (byte != '\r') {
      shown += fmt::format("\\u{:04x}", byte);
    }
  }
  return shown;
}

// The columns that a progress bar takes on the current line.
std::size_t& bar_columns() {
  static std::size_t columns = 0;
  return columns;
}

void erase_bar() {
  if (bar_columns() == 0) return;
  write_error("\r" + std::string(bar_columns(), ' ') + "\r");
  bar_columns() = 0;
}

}  // namespace

void print(std::string_view text) {
  static const bool terminal = is_terminal(StandardStream::output);
  erase_bar();
  write_output(terminal ? without_controls(text) : text);
}

void print_aside(std::string_view text) {
  erase_bar();
  write_error(without_controls(text));
}

void note(std::string_view line) { print_aside(fmt::format("{}\n", line)); }

void report_error(std::string_view message) { note(fmt::format("nybble: {}", message)); }

std::string format_bytes(std::uint64_t count) {
  const auto bytes = static_cast<double>(count);
  if (bytes >= 1e9) return fmt::format("{:.2f} GB", bytes / 1e9);
  if (bytes >= 1e6) return fmt::format("{:.1f} MB", bytes / 1e6);
  return fmt::format("{:.1f} kB", bytes / 1e3);
}

ProgressBar::~ProgressBar() { erase_bar(); }

void ProgressBar::show(std::string_view label, std::uint64_t done, std::uint64_t total,
                       std::string_view amount) {
  if (Clock::now() < next_draw_) return;
  const bool terminal = is_terminal(StandardStream::error);
  next_draw_ = Clock::now() + std::chrono::milliseconds(terminal ? 100 : 5000);
  if (!terminal) {
    note(fmt::format("{}: {}", label, amount));
    return;
  }
  std::string line;
  if (total > 0) {
    const double share = std::min(1.0, static_cast<double>(done) / static_cast<double>(total));
    const std::string filled(static_cast<std::size_t>(share * kBarColumns), '#');
    line = fmt::format("[{:<{}}] {:3.0f}% ", filled, kBarColumns, 100 * share);
  }
  line += fmt::format("{}  {}", amount, label);
  // One byte to a column, and no wrapping, or the line could not be redrawn.
  std::ranges::replace_if(line, [](unsigned char byte) { return byte < 0x20 || byte > 0x7E; }, '?');
  const auto room = static_cast<std::size_t>(terminal_columns() - 1);
  line.resize(std::min(room, std::max(line.size(), bar_columns())), ' ');
  write_error("\r" + line);
  bar_columns() = line.size();
}

}  // namespace nybble::cli
