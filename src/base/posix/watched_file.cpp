#include "base/watched_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <mutex>
#include <system_error>

#include "base/error.h"

namespace nybble {
namespace {

// The addresses of a watched mapping, in a list that a signal handler may walk at any time. So its
// entries are reused, and never freed.
struct GuardedRange {
  std::atomic<bool> taken = true;
  std::atomic<std::byte*> start = nullptr;
  std::atomic<std::size_t> size = 0;
  std::atomic<bool> lost = false;  // it now holds zeros
  GuardedRange* next = nullptr;
};

struct BusErrorGuard {
  std::atomic<GuardedRange*> ranges = nullptr;
  struct sigaction earlier{};
};

BusErrorGuard& bus_error_guard() {
  static constinit BusErrorGuard guard;
  return guard;
}

// Puts zeros in the place of the watched mapping that has `address`, if one does.
bool blank_mapping_at(const void* address) {
  for (GuardedRange* range = bus_error_guard().ranges; range != nullptr; range = range->next) {
    std::byte* start = range->start;
    const std::size_t size = range->size;
    const std::uintptr_t offset =
        reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(start);
    if (offset >= size || start != range->start) continue;
    range->lost = true;
    return mmap(start, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == start;
  }
  return false;
}

// Reading past the end of a file that was cut short raises SIGBUS. In a watched file the read then
// goes on, and its result is refused. Any other SIGBUS goes where it would have gone.
void on_bus_error(int signal, siginfo_t* info, void* context) {
  if (info->si_code == BUS_ADRERR && blank_mapping_at(info->si_addr)) return;
  const struct sigaction& earlier = bus_error_guard().earlier;
  if (earlier.sa_handler == SIG_DFL || earlier.sa_handler == SIG_IGN) {
    sigaction(signal, &earlier, nullptr);
    static_cast<void>(raise(signal));
  } else if ((earlier.sa_flags & SA_SIGINFO) != 0) {
    earlier.sa_sigaction(signal, info, context);
  } else {
    earlier.sa_handler(signal);
  }
}

GuardedRange& take_guarded_range() {
  BusErrorGuard& guard = bus_error_guard();
  static std::once_flag installed;
  std::call_once(installed, [&] {
    struct sigaction action{};
    action.sa_sigaction = on_bus_error;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGBUS, &action, &guard.earlier);
  });
  for (GuardedRange* range = guard.ranges; range != nullptr; range = range->next) {
    if (!range->taken.exchange(true)) return *range;
  }
  GuardedRange* added = std::make_unique<GuardedRange>().release();
  added->next = guard.ranges;
  while (!guard.ranges.compare_exchange_weak(added->next, added)) {
  }
  return *added;
}

}  // namespace

struct WatchedFile::State {
  int descriptor = -1;  // follows the file through a rename or a deletion
  struct stat mapped{};
  GuardedRange* range = nullptr;
};

WatchedFile::WatchedFile(const MappedFile& mapped, OpenFile opened)
    : state_(std::make_unique<State>()) {
  if (fstat(opened, &state_->mapped) == 0) state_->descriptor = fcntl(opened, F_DUPFD_CLOEXEC, 0);
  if (state_->descriptor < 0) {
    fail(ErrorKind::io, "cannot read {}: {}", mapped.path().string(),
         std::generic_category().message(errno));
  }
  GuardedRange& range = take_guarded_range();
  range.lost = false;
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): mmap() takes no pointer to const
  range.start = const_cast<std::byte*>(mapped.bytes().data());
  range.size = mapped.bytes().size();
  state_->range = &range;
}

WatchedFile::~WatchedFile() {
  state_->range->size = 0;
  state_->range->taken = false;
  close(state_->descriptor);
}

// Not by the status change time, which a rename or a deletion changes too.
bool WatchedFile::changed() const {
  if (state_->range->lost) return true;
  const struct stat& mapped = state_->mapped;
  struct stat now{};
  return fstat(state_->descriptor, &now) == 0 &&
         (now.st_size != mapped.st_size || now.st_mtim.tv_sec != mapped.st_mtim.tv_sec ||
          now.st_mtim.tv_nsec != mapped.st_mtim.tv_nsec);
}

}  // namespace nybble
