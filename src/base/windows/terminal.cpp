#include "base/terminal.h"

#include <fcntl.h>
#include <io.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>

#include "base/error.h"
#include "base/terminal_system.h"
#include "base/unicode.h"
#include "base/windows/win32.h"

#if defined(__MINGW32__)
// Otherwise the C library may replace an argument such as "why?" with the names of files.
extern "C" {
int _dowildcard = 0;
}
#endif

namespace nybble {
namespace {

constexpr wchar_t kControlD = 0x04;
constexpr wchar_t kControlZ = 0x1A;

HANDLE handle_of(StandardStream stream) {
  constexpr std::array kNumbers = {STD_INPUT_HANDLE, STD_OUTPUT_HANDLE, STD_ERROR_HANDLE};
  return GetStdHandle(kNumbers.at(static_cast<std::size_t>(stream)));
}

// A console takes UTF-16, whatever its code page. Files and pipes get the bytes as they are.
bool write_all(StandardStream stream, std::string_view bytes) {
  constexpr std::size_t kMostAtOnce = 1 << 14;
  const bool console = is_terminal(stream);
  while (!bytes.empty()) {
    std::size_t size = std::min(bytes.size(), kMostAtOnce);
    while (size < std::min(bytes.size(), kMostAtOnce + 3) && is_continuation(bytes[size])) ++size;
    DWORD count = 0;
    if (console) {
      const std::wstring text = win32::widen(bytes.substr(0, size));
      if (!WriteConsoleW(handle_of(stream), text.data(), static_cast<DWORD>(text.size()), &count,
                         nullptr)) {
        return false;
      }
    } else if (!WriteFile(handle_of(stream), bytes.data(), static_cast<DWORD>(size), &count,
                          nullptr)) {
      return false;
    }
    bytes.remove_prefix(console ? size : count);
  }
  return true;
}

[[noreturn]] void end_with(std::string_view message) {
  // Standard error may be a full pipe, which must not keep the process alive.
  const auto write = [](void* text) -> DWORD {
    write_error(*static_cast<std::string_view*>(text));
    return 0;
  };
  WaitForSingleObject(CreateThread(nullptr, 0, write, &message, 0, nullptr), 200);
  TerminateProcess(GetCurrentProcess(), 1);
  ExitProcess(1);
}

std::atomic<int>& noted_interrupts() {
  static constinit std::atomic<int> count{0};
  return count;
}

// Runs on a thread of its own. It is the C library's kind of handler so that, as on Linux, the
// server can put its own in its place.
void on_interrupt(int signal) {
  std::signal(signal, on_interrupt);  // each delivery resets it
  if (!note_interrupt()) end_with("\nnybble: interrupted\n");
  ++noted_interrupts();
}

LONG WINAPI on_exception(EXCEPTION_POINTERS* exception) {
  if (exception->ExceptionRecord->ExceptionCode == EXCEPTION_IN_PAGE_ERROR) {
    end_with("\nnybble: a model file became unreadable while it was in use\n");
  }
  return EXCEPTION_CONTINUE_SEARCH;
}

// The console itself does the editing and keeps the history. The line comes with its end, unless
// Ctrl-D ended it. Nothing for Ctrl-C, or for Ctrl-D or Ctrl-Z at the start of a line.
std::optional<std::string> read_console_line() {
  const int interrupts_before = noted_interrupts();
  std::wstring line;
  std::wstring block(1 << 13, L'\0');  // as long as a line can be typed
  while (!line.ends_with(L'\n') && !line.ends_with(kControlD)) {
    CONSOLE_READCONSOLE_CONTROL control{.nLength = sizeof control,
                                        .dwCtrlWakeupMask = 1U << kControlD};
    DWORD count = 0;
    SetLastError(0);
    if (!ReadConsoleW(handle_of(StandardStream::input), block.data(),
                      static_cast<DWORD>(block.size()), &count, &control) ||
        count == 0) {
      // The read ends before the handler's thread has started.
      const bool aborted = GetLastError() == ERROR_OPERATION_ABORTED;
      for (int wait = 0; aborted && wait < 100 && noted_interrupts() == interrupts_before; ++wait) {
        Sleep(10);
      }
      return std::nullopt;
    }
    line.append(block.data(), count);
  }
  if (line.starts_with(kControlD) || line.starts_with(kControlZ)) return std::nullopt;
  if (line.ends_with(kControlD)) line.pop_back();
  if (line.ends_with(L"\r\n")) line.erase(line.size() - 2, 1);
  return win32::narrow(line);
}

// Windows 11 would move a program whose window is not in front to the slow cores.
void refuse_throttling() {
  struct {
    ULONG version = 1;
    ULONG controlled = 0x1;  // the speed of execution
    ULONG throttled = 0;
  } state;
  SetProcessInformation(GetCurrentProcess(), ProcessPowerThrottling, &state, sizeof state);
}

}  // namespace

bool is_terminal(StandardStream stream) {
  DWORD mode = 0;
  return GetConsoleMode(handle_of(stream), &mode);
}

int terminal_columns() {
  CONSOLE_SCREEN_BUFFER_INFO screen{};
  if (!GetConsoleScreenBufferInfo(handle_of(StandardStream::error), &screen)) return 80;
  return screen.srWindow.Right - screen.srWindow.Left + 1;
}

void take_over_process() {
  for (std::FILE* stream : {stdin, stdout, stderr}) _setmode(_fileno(stream), _O_BINARY);
  for (const StandardStream stream : {StandardStream::output, StandardStream::error}) {
    if (DWORD mode = 0; GetConsoleMode(handle_of(stream), &mode)) {
      SetConsoleMode(handle_of(stream), mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
    }
  }
  for (const int signal : {SIGINT, SIGBREAK}) std::signal(signal, on_interrupt);
  AddVectoredExceptionHandler(0, on_exception);
  refuse_throttling();
}

void write_output(std::string_view bytes) {
  if (!write_all(StandardStream::output, bytes)) {
    fail(ErrorKind::io, "cannot write to standard output: {}", win32::last_error().message());
  }
}

void write_error(std::string_view bytes) noexcept { write_all(StandardStream::error, bytes); }

std::size_t read_some_input(std::span<char> block) {
  if (is_terminal(StandardStream::input)) {
    static std::string unread;
    if (unread.empty()) unread = read_console_line().value_or("");
    const std::size_t count = unread.copy(block.data(), block.size());
    unread.erase(0, count);
    return count;
  }
  DWORD count = 0;
  if (ReadFile(handle_of(StandardStream::input), block.data(), static_cast<DWORD>(block.size()),
               &count, nullptr)) {
    return count;
  }
  const std::error_code error = win32::last_error();
  if (error == std::errc::broken_pipe || error.value() == ERROR_HANDLE_EOF) return 0;
  if (error.value() == ERROR_INVALID_HANDLE) return 0;  // the parent gave none
  fail(ErrorKind::io, "cannot read standard input: {}", error.message());
}

std::function<std::optional<std::string>(std::string)> edit_terminal_lines() {
  return [](const std::string& prompt) {
    write_error(prompt);
    std::optional<std::string> line = read_console_line();
    if (!line || !line->ends_with('\n')) write_error("\n");
    return line;
  };
}

}  // namespace nybble
