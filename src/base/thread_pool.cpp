#include "base/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <system_error>

#include "base/atomic_wait.h"
#include "base/checked.h"

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace nybble {
namespace {

std::uint64_t pack(std::uint64_t first, std::uint64_t end) { return end << 32 | first; }
int first_of(std::uint64_t pieces) { return static_cast<int>(pieces & 0xFFFFFFFF); }
int end_of(std::uint64_t pieces) { return static_cast<int>(pieces >> 32); }

// A thread takes this fraction of what another has left, and cannot give it back: even on a core
// several times slower it then ends in time.
constexpr int kStolenFraction = 6;

// Longer than the gap between two steps of a generation, shorter than a person notices.
constexpr auto kSpinTime = std::chrono::microseconds(1000);

// Waits a moment. True on the calls that also offered the core to another thread.
bool relax(int& spins) {
#if defined(__x86_64__)
  _mm_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
  if (++spins < 256) return false;
  spins = 0;
  std::this_thread::yield();
  return true;
}

}  // namespace

ThreadPool::ThreadPool(int threads)
    : shares_(std::max(threads, 1)), threads_(std::max(threads, 1)) {
  try {
    for (int thread = 1; thread < threads_; ++thread) {
      workers_.emplace_back([this, thread] { work(thread); });
    }
  } catch (const std::system_error& error) {
    stop();
    fail(ErrorKind::out_of_memory, "cannot start {} threads ({}); ask for fewer", threads,
         error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  ++wake_;
  wake_all(wake_);
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run(int count, int grain, const void* context, Call call) {
  if (count <= 0) return;
  grain = std::max(grain, 1);
  if (count <= grain) {
    call(context, 0, count, 0);
    return;
  }
  const std::int64_t pieces = divide_up<std::int64_t>(count, grain);
  unfinished_.store(static_cast<int>(pieces), std::memory_order_relaxed);
  for (int thread = threads_ - 1; thread >= 0; --thread) {
    const auto start = [&](int index) { return divide_up<std::int64_t>(pieces * index, threads_); };
    if (start(thread) == start(thread + 1)) continue;
    shares_[thread].job = {context, call, count, grain};
    shares_[thread].pieces.store(pack(start(thread), start(thread + 1)), std::memory_order_release);
  }
  // Orders the shares before the count of sleepers; a worker on its way to sleep does the reverse.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (sleepers_ > 0) {
    ++wake_;
    wake_all(wake_);
  }
  take_all(0);
  for (int spins = 0; unfinished_.load(std::memory_order_acquire) > 0;) relax(spins);
}

// Works until `share` is empty, and returns the pieces done. A job cannot end while one of its
// pieces is out, so whoever wins the compare-and-swap may read it, however stale its first look.
int ThreadPool::take(Share& share, bool own, int thread) {
  int done = 0;
  std::uint64_t pieces = share.pieces.load(std::memory_order_relaxed);
  while (first_of(pieces) < end_of(pieces)) {
    const int first = first_of(pieces);
    const int end = end_of(pieces);
    const int count = own ? 1 : divide_up(end - first, kStolenFraction);
    if (!share.pieces.compare_exchange_weak(pieces,
                                            own ? pack(first + 1, end) : pack(first, end - count),
                                            std::memory_order_acquire, std::memory_order_relaxed)) {
      continue;
    }
    const Job job = share.job;
    for (int i = 0; i < count; ++i) {
      const int begin = (own ? first : end - count + i) * job.grain;
      job.call(job.context, begin, begin + std::min(job.grain, job.count - begin), thread);
    }
    done += count;
    pieces = share.pieces.load(std::memory_order_relaxed);
  }
  return done;
}

bool ThreadPool::take_all(int thread) {
  int done = 0;
  for (int i = 0; i < threads_; ++i) done += take(shares_[(thread + i) % threads_], i == 0, thread);
  if (done > 0) unfinished_.fetch_sub(done, std::memory_order_release);
  return done > 0;
}

bool ThreadPool::has_work() const {
  return std::ranges::any_of(shares_, [](const Share& share) {
    const std::uint64_t pieces = share.pieces;
    return first_of(pieces) < end_of(pieces);
  });
}

void ThreadPool::work(int thread) {
  using Clock = std::chrono::steady_clock;
  constexpr Clock::time_point kBusy = Clock::time_point::max();
  Clock::time_point sleep_at = kBusy;
  int spins = 0;
  while (!stopping_.load(std::memory_order_relaxed)) {
    // A waiting worker watches its own share, and only now and then the others'.
    const std::uint64_t own = shares_[thread].pieces.load(std::memory_order_relaxed);
    if (first_of(own) == end_of(own) && !relax(spins)) continue;
    if (take_all(thread)) {
      sleep_at = kBusy;
      spins = 0;
      continue;
    }
    const Clock::time_point now = Clock::now();
    if (sleep_at == kBusy) sleep_at = now + kSpinTime;
    if (now < sleep_at) continue;
    const int seen = wake_;
    ++sleepers_;
    if (!has_work() && !stopping_) wait_for_change(wake_, seen);
    --sleepers_;
    sleep_at = kBusy;
  }
}

}  // namespace nybble
