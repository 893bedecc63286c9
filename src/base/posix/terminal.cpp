#include "base/terminal.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <system_error>

#include "base/error.h"
#include "base/terminal_system.h"

namespace nybble {
namespace {

// After a failed read or write: whether to try it again. A descriptor that the parent left
// non-blocking is waited for.
bool can_retry(int descriptor, short event) {
  if (errno != EAGAIN) return errno == EINTR;
  pollfd waiting{.fd = descriptor, .events = event};
  return poll(&waiting, 1, -1) >= 0 || errno == EINTR;
}

bool write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor, bytes.data(), bytes.size());
    if (count >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(count));
    } else if (!can_retry(descriptor, POLLOUT)) {
      return false;
    }
  }
  return true;
}

void on_lost_mapping(int /*signal*/) {
  write_error("\nnybble: a model file was overwritten or became unreadable while it was in use\n");
  _exit(1);
}

void on_interrupt(int /*signal*/) {
  if (note_interrupt()) return;
  // Standard error may be a full pipe, which must not keep the process alive.
  pollfd ready{.fd = STDERR_FILENO, .events = POLLOUT};
  if (poll(&ready, 1, 0) > 0) write_error("\nnybble: interrupted\n");
  _exit(1);
}

void handle(int signal, void (*handler)(int)) {
  struct sigaction action{};  // without SA_RESTART, so that Ctrl-C ends a read
  action.sa_handler = handler;
  sigaction(signal, &action, nullptr);
}

}  // namespace

bool is_terminal(StandardStream stream) { return isatty(static_cast<int>(stream)) != 0; }

int terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

void take_over_process() {
  for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    // Takes the lowest free number, which is this one. Writes to it still fail.
    if (fcntl(descriptor, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
  handle(SIGPIPE, SIG_IGN);
  handle(SIGXFSZ, SIG_IGN);
  handle(SIGINT, on_interrupt);
  handle(SIGBUS, on_lost_mapping);
}

void write_output(std::string_view bytes) {
  if (!write_all(STDOUT_FILENO, bytes)) {
    fail(ErrorKind::io, "cannot write to standard output: {}",
         std::generic_category().message(errno));
  }
}

void write_error(std::string_view bytes) noexcept { write_all(STDERR_FILENO, bytes); }

std::size_t read_some_input(std::span<char> block) {
  while (true) {
    const ssize_t count = read(STDIN_FILENO, block.data(), block.size());
    if (count >= 0) return static_cast<std::size_t>(count);
    if (errno == EBADF) return 0;  // not open for reading, as nohup leaves it
    if (!can_retry(STDIN_FILENO, POLLIN)) {
      fail(ErrorKind::io, "cannot read standard input: {}", std::generic_category().message(errno));
    }
  }
}

}  // namespace nybble
