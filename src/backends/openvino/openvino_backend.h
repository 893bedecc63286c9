#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/thread_pool.h"
#include "graph/backend.h"

namespace nybble::openvino {

enum class Target : std::uint8_t {
  gpu,           // an Intel GPU, with dynamic shapes
  npu,           // an Intel NPU, with static shapes
  openvino_cpu,  // the GPU's graph on OpenVINO's CPU plug-in
  npu_emulated,  // the NPU's graph and plug-in, computing on the CPU
};

inline constexpr std::array kTargets = {Target::gpu, Target::npu, Target::openvino_cpu,
                                        Target::npu_emulated};

std::string_view target_name(Target target);  // "gpu", "npu", "openvino-cpu", "npu-emulated"
std::optional<Target> find_target(std::string_view name);

struct Availability {
  bool available = false;
  std::string id;           // OpenVINO's name for it, such as GPU.1
  std::string full_name;    // as the device calls itself
  std::string driver;       // what tells one driver from the next; empty where there is none
  std::string pci_address;  // of a GPU, such as 0000:03:00.0; empty if its driver does not say
  std::string runtime;      // OpenVINO's version; empty if it was not found
  std::string reason;       // why it is not available
  std::string remedy;       // what to install or do about that
  bool compiler_dequantizes = true;  // false for an NPU whose driver is too old for that
};

// Loads OpenVINO on first use. Does not throw. Safe from any thread.
Availability probe(Target target);

// A folder to look in for OpenVINO's libraries, after $NYBBLE_OPENVINO. Has no effect once they
// have been loaded.
void set_library_hint(const std::filesystem::path& folder);

struct BackendOptions {
  // Where compiled graphs are kept; empty to keep none.
  std::filesystem::path cache_folder;
  // Tells models apart in that folder. OpenVINO itself notices a change of weights.
  std::string model_identity;
  // Both are called on the thread that compiles. Progress is reported only for graphs that were not
  // in the cache: `done` of `total`, from 0 to `total`.
  std::function<void(int done, int total)> on_progress;
  std::function<void(const std::string& message)> on_warning;
  // Once set, compile() throws ErrorKind::cancelled at the next matrix or graph.
  std::shared_ptr<const std::atomic<bool>> cancel;
  // The rows that the device takes at once. Longer steps are cut up.
  int chunk_rows = 256;
};

// What became of one Backend::compile().
struct CompileReport {
  bool from_cache = false;  // no graph had to be compiled
};

// Throws ErrorKind::device, with probe()'s reason and remedy, if the target is not available; so
// do compile() and run() when OpenVINO fails. run() throws a RowError for a row whose keys, values
// or logits are not finite, and caches nothing that is not.
//
// Neither plan() nor the executor holds what Weight::pack() made, but for the embedding tables.
// `pool` prepares the weights, during compile() only. Every graph is compiled there, none in run().
// The cache is f16 unless CacheType::f32 is asked for, which only the two CPU targets accept. An
// executor's read_state() and write_state() may run on several threads for different states or
// pages, but not during run().
std::unique_ptr<Backend> make_openvino_backend(Target target, std::shared_ptr<ThreadPool> pool,
                                               BackendOptions options = {});

// Null if `executor` comes from another back end.
const CompileReport* compile_report(const Executor& executor);

// Whether this model was compiled into options.cache_folder before, for these limits and this
// driver, so that compile() will probably be quick. Reads no weight.
bool is_cached(Target target, const Graph& graph, const CompileOptions& compile_options,
               const BackendOptions& options);

}  // namespace nybble::openvino
