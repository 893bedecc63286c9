#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/thread_pool.h"
#include "graph/backend.h"

namespace nybble {

// What one more row adds to the time of a step.
enum class RowCost : std::uint8_t {
  unknown,
  known,   // the scheduler's and the speculator's estimates hold, as they do on the CPU
  padded,  // shapes are fixed, so two rows take as long as a full step
};

// What is known of a device without looking at the machine. The defaults are the cautious ones.
struct Capabilities {
  std::vector<CacheType> cache_types = {CacheType::f16};
  bool computes_f32 = false;
  bool window_pool = false;      // it heeds Limits::window
  bool compacts = false;         // its executors can compress a prompt
  bool shares_weights = false;   // it reads the packed weights where they lie, and makes no copy
  bool takes_transforms = true;  // it runs codes with an input transform without rounding again
  int own_group_size = 0;        // the only group size that it takes for 4 bits; 0 if it takes any
  RowCost row_cost = RowCost::unknown;
  bool needs_check = true;   // even when it is named, its logits are first compared with the CPU's
  bool automatic = false;    // `auto` may take it, and `nybble devices --check` tries it
  bool for_testing = false;  // it really runs on the CPU
  bool is_gpu = false;       // the system's GPU counters measure its work

  bool keeps(CacheType type) const { return std::ranges::count(cache_types, type) > 0; }
};

// Memory that is not the host's, such as a graphics card's. Devices that give one name share it.
struct MemoryDomain {
  std::string name;
  std::size_t free_bytes = 0;
};

struct DeviceStatus {
  std::string problem;      // why it cannot be used, and what to install; empty if it can be
  std::string description;  // what it is
  std::string driver;       // tells one driver, and runtime, from the next
  std::string pci_address;  // of a GPU, such as 0000:03:00.0; empty if its driver does not say
  // Where all of Backend::plan() lies. Unset for the host's memory.
  std::optional<MemoryDomain> own_memory;
};

using CancelFlag = std::shared_ptr<const std::atomic<bool>>;

struct DeviceSettings {
  std::shared_ptr<ThreadPool> pool;
  // The back end may keep compiled graphs in a folder of its own in here. Empty to keep none.
  std::filesystem::path cache_folder;
  std::string model_identity;  // tells models apart in that folder
  // Both may be unset, and are called on the thread that compiles. Progress counts graphs.
  std::function<void(int done, int total)> on_progress;
  std::function<void(const std::string& message)> on_warning;
  CancelFlag cancel;  // once it is set, compile() throws ErrorKind::cancelled; may be null
};

// Something that a user can name to run a model on. Each back end defines its devices in its own
// folder, and src/devices/registry.cpp lists them. Every method is safe from any thread.
class Device {
 public:
  Device(std::string name, Capabilities capabilities)
      : name_(std::move(name)), capabilities_(std::move(capabilities)) {}
  virtual ~Device() = default;

  const std::string& name() const { return name_; }
  const Capabilities& capabilities() const { return capabilities_; }

  // May load the device's runtime, which is slow. Does not throw.
  virtual DeviceStatus probe() const = 0;

  // Only for a device whose probe() found no problem.
  virtual std::unique_ptr<Backend> open(const DeviceSettings& settings) const = 0;

  // Whether the machine may have it. Every load under `auto` asks, so this loads no runtime.
  virtual bool seems_present() const { return true; }

  // Why it cannot run the graph, naming the op; empty if it can. Loads no runtime.
  virtual std::string refuses(const Graph& /*graph*/) const { return ""; }

  // Whether it would round any matrix again, in place of taking the CPU's codes. Loads no runtime.
  virtual bool requantizes(const Graph& /*graph*/) const { return false; }

  // Whether probe() is sure to fail for want of a library, and so takes no time from a request.
  virtual bool lacks_runtime() const { return false; }

  // Whether the cache folder has this graph, so that compiling it will probably be quick.
  virtual bool compiled_before(const Graph& /*graph*/, const CompileOptions& /*options*/,
                               const DeviceSettings& /*settings*/) const {
    return false;
  }

 private:
  std::string name_;
  Capabilities capabilities_;
};

using DeviceList = std::vector<const Device*>;

// The one Kind that is made from these arguments. It is never destroyed, since a model's threads
// may still use a device while the process exits.
template <typename Kind, auto... kArguments>
Kind& permanent() {
  // NOLINTNEXTLINE(cppcoreguidelines-owning-memory,cppcoreguidelines-avoid-non-const-global-variables)
  static auto* const kept = new Kind(kArguments...);
  return *kept;
}

}  // namespace nybble
