#pragma once

#include <algorithm>
#include <atomic>
#include <cmath>
#include <functional>
#include <memory>
#include <utility>

#include "backends/cpu/cpu_backend.h"
#include "base/error.h"
#include "graph/device.h"
#include "graph/row_error.h"

// Devices of set speeds and faults. They compute on the CPU, and only move a clock.
namespace nybble::testing {

struct FakeClock {
  std::atomic<double> seconds = 0;
  std::atomic<double> joules = 0;
};

enum class Fault : std::uint8_t {
  none,
  fails_to_compile,
  fails_to_run,
  garbage_in_prefill,
  garbage_in_decode,
  not_finite,
  overflows,
  ignores_handover,
  hands_over_zeros,
};

struct FakeDevice final : Device, std::enable_shared_from_this<FakeDevice> {
  explicit FakeDevice(std::string name = "fake") : Device(std::move(name), {.automatic = true}) {}

  DeviceStatus probe() const override { return status; }
  std::unique_ptr<Backend> open(const DeviceSettings& settings) const override;
  std::string refuses(const Graph& /*graph*/) const override { return refusal; }
  bool compiled_before(const Graph& /*graph*/, const CompileOptions& /*options*/,
                       const DeviceSettings& settings) const override {
    return cached && !settings.cache_folder.empty();
  }

  DeviceStatus status{.description = "a made-up device", .driver = "1.0"};
  std::string refusal;
  std::shared_ptr<FakeClock> clock = std::make_shared<FakeClock>();  // for open()
  std::shared_ptr<FakeDevice> cached;  // if set, what comes out of its compile cache
  double row_seconds = 0.01;           // of a prompt
  double decode_seconds = 0.05;        // per token
  double slot_seconds = 1e-5;          // to take in or give out one slot
  double watts = 20;
  std::size_t bytes = 1'000'000;
  std::atomic<Fault> fault = Fault::none;
  std::function<void()> on_compile;
  std::function<void()> on_step;

  std::atomic<int> compiles = 0;
  std::atomic<int> rows = 0;
  std::atomic<int> slots_received = 0;
};

class FakeExecutor final : public Executor {
 public:
  FakeExecutor(std::unique_ptr<Executor> real, std::shared_ptr<FakeDevice> device,
               std::shared_ptr<FakeClock> clock)
      : real_(std::move(real)), device_(std::move(device)), clock_(std::move(clock)) {}

  Limits limits() const override { return real_->limits(); }

  void run(const Batch& batch, std::span<float> logits) override {
    const Fault fault = device_->fault;
    if (fault == Fault::fails_to_run) fail(ErrorKind::device, "the device was lost");
    if (fault == Fault::overflows) throw RowError(0, "layer 0 overflowed");
    if (device_->on_step) device_->on_step();
    real_->run(batch, logits);
    const auto rows = static_cast<int>(batch.tokens.size());
    device_->rows += rows;
    spend(rows == 1 ? device_->decode_seconds : rows * device_->row_seconds);
    if (fault == (rows == 1 ? Fault::garbage_in_decode : Fault::garbage_in_prefill)) {
      std::ranges::reverse(logits);
    }
    if (fault == Fault::not_finite && !logits.empty()) logits.back() = NAN;
  }

  void copy_page(CachePool pool, PageId from, PageId to, int count) override {
    real_->copy_page(pool, from, to, count);
  }

  void read_state(int state, const Slice& slice, StateRows out) const override {
    real_->read_state(state, slice, out);
    if (device_->fault == Fault::hands_over_zeros) std::ranges::fill(out.values, 0);
    if (state == 0) spend(slice.count * device_->slot_seconds);
  }

  void write_state(int state, const Slice& slice, ConstStateRows in) override {
    if (device_->fault != Fault::ignores_handover) real_->write_state(state, slice, in);
    if (state != 0) return;
    device_->slots_received += slice.count;
    spend(slice.count * device_->slot_seconds);
  }

 private:
  void spend(double seconds) const {
    clock_->seconds += seconds;
    clock_->joules += seconds * device_->watts;
  }

  std::unique_ptr<Executor> real_;
  std::shared_ptr<FakeDevice> device_;
  std::shared_ptr<FakeClock> clock_;
};

class FakeBackend final : public Backend {
 public:
  FakeBackend(std::shared_ptr<FakeDevice> device, std::shared_ptr<FakeClock> clock)
      : device_(std::move(device)), clock_(std::move(clock)) {}

  MemoryPlan plan(const Graph& /*graph*/, const CompileOptions& /*options*/) const override {
    return {.weights = device_->bytes};
  }

  std::unique_ptr<Executor> compile(const Graph& graph, const CompileOptions& options) override {
    ++device_->compiles;
    if (device_->on_compile) device_->on_compile();
    if (device_->fault == Fault::fails_to_compile) fail(ErrorKind::device, "the compiler gave up");
    const auto cpu = make_cpu_backend(std::make_shared<ThreadPool>(1), preferred_isa());
    return std::make_unique<FakeExecutor>(cpu->compile(graph, options), device_, clock_);
  }

 private:
  std::shared_ptr<FakeDevice> device_;
  std::shared_ptr<FakeClock> clock_;
};

inline std::unique_ptr<Backend> FakeDevice::open(const DeviceSettings& settings) const {
  const bool from_cache = cached && !settings.cache_folder.empty();
  return std::make_unique<FakeBackend>(
      from_cache ? cached : std::const_pointer_cast<FakeDevice>(shared_from_this()), clock);
}

}  // namespace nybble::testing
