#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "nybble/model.h"

namespace nybble {

struct PerplexityOptions {
  int window = 512;                  // tokens; at most the context of each model
  const Model* reference = nullptr;  // must have the same vocabulary
  std::function<void(std::size_t done, std::size_t total)> on_progress;  // tokens; may throw
};

struct Perplexity {
  std::size_t scored_tokens = 0;
  double perplexity = 0;

  // Only with a reference.
  std::optional<double> reference_perplexity;
  std::optional<double> kl_divergence;   // KL(reference || model) in nats, the mean per token
  std::optional<double> top1_agreement;  // the share of tokens where both rank the same one first
};

// Cuts the text's tokens into windows that do not overlap, each after the tokenizer's BOS if it
// adds one, and scores all but the first token of each. Memory does not grow with the window.
Perplexity measure_perplexity(const Model& model, std::string_view text,
                              const PerplexityOptions& options = {});

// Greedy generation from seeded random prompts, one for each sequence, past any stop token.
struct Workload {
  int prompt_tokens = 512;
  int output_tokens = 32;
  int sequences = 1;
};

// `options` with a context and a cache that hold the workload, unless it names its own.
LoadOptions options_for(const Workload& workload, LoadOptions options);

// Of one row of logits. Equal hashes across trials show determinism.
struct Fingerprint {
  double sum = 0;
  double l2 = 0;
  TokenId top1 = 0;
  std::string sha256;  // of the values as 32-bit floats
};

// Of one energy domain, such as "package-0" or "core". Domains overlap: never add them.
struct DomainValue {
  std::string domain;
  std::optional<double> value;
};

// The counters are the whole machine's. What it cannot measure is unset.
struct Phase {
  double seconds = 0;
  std::string device;                      // where it really ran
  std::optional<double> handover_seconds;  // of `seconds`, spent moving the cache between devices
  Fingerprint logits;                      // its last

  std::vector<DomainValue> joules;
  std::optional<std::uint64_t> npu_busy_us;
  std::optional<std::uint64_t> npu_memory_bytes;  // at its end
  std::optional<double> gpu_active_fraction;
  // At its start, every 10 ms if it is placed on the GPU, and at its end.
  std::vector<std::uint64_t> gpu_mhz;
};

// With several sequences, a phase ends when all are through it; latencies and logits are the
// last's.
struct Trial {
  Phase prefill;                        // up to the first token
  std::optional<Phase> first_decode;    // the second token
  std::optional<Phase> steady_decode;   // the rest
  std::vector<double> token_latencies;  // of steady_decode, in seconds
  // Of all sequences together, while all were decoding. Unset if there was no such time.
  std::optional<double> decode_tokens_per_second;
  std::string prompt_sha256;  // of all prompts' ids as 64-bit integers
};

// Computes every prompt in full, whatever is cached. Nothing else should be using the model.
// Counters are read and logits hashed between and after the phases, not during them.
Trial run_trial(const Model& model, const Workload& workload);

struct IdlePower {
  std::vector<DomainValue> watts;
  std::string problem;  // if the processor's energy cannot be read: why, and what to do
};

// Sleeps for over a second, unless there is no energy counter.
IdlePower measure_idle_power();

// Loads OpenVINO. Empty if it is not installed.
std::string openvino_version();

// How OpenVINO compiled a model.
struct Compilation {
  std::string openvino_version;
  std::optional<double> read_seconds;
  std::optional<double> compile_seconds;
  std::vector<std::pair<std::string, std::string>> properties;
};

struct BaselineInfo {
  std::filesystem::path ir;
  std::string family;  // empty if the folder does not say
  std::string prefill_device;
  std::string decode_device;
  Compilation compilation;
};

// OpenVINO's own NPUW_LLM pipeline, to compare Nybble with. Copies share it; one thread at a time.
class Baseline {
 public:
  // `folder` holds an OpenVINO IR as optimum-intel exports it. A device is cpu, gpu, npu, or auto
  // for the NPU if there is one and else the CPU. The pipeline is compiled to hold `workload`.
  static Baseline load(const std::filesystem::path& folder, const Workload& workload,
                       const std::string& prefill_device, const std::string& decode_device);

  const BaselineInfo& info() const;

  struct State;

 private:
  explicit Baseline(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

// On the prompt that a Model with the same vocabulary gets.
Trial run_trial(const Baseline& baseline, const Workload& workload);

struct OpSeconds {
  std::string op;
  double seconds = 0;
};

// Longest first. Empty if the device cannot tell.
struct Profile {
  std::vector<OpSeconds> prefill;  // for all the prompts
  std::vector<OpSeconds> decode;   // for one step, which gives each sequence a token
};

// Runs the workload once more, with a pause between the phases.
Profile profile_workload(const Model& model, const Workload& workload);

// The least work that the model's graph asks for, to set against MachineRates.
struct WorkloadCost {
  double prefill_multiply_adds = 0;  // in its matrices, per prompt token; attention is not counted
  double decode_bytes = 0;           // of its matrices and the cache, read per decode step
};

WorkloadCost workload_cost(const Model& model, const Workload& workload);

struct MachineRates {
  double bytes_per_second = 0;          // read from main memory
  double multiply_adds_per_second = 0;  // of 8-bit integers
};

// Measures on `threads` threads. The multiply-adds take the instruction set that a model would use.
MachineRates measure_machine(int threads);

}  // namespace nybble
