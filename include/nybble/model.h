#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "nybble/error.h"
#include "nybble/request.h"
#include "nybble/tokenizer.h"

namespace nybble {

struct Progress {
  enum class Stage : std::uint8_t {
    download,
    quantize,
    write,
    compile,
    sample,
    calibrate,
    measure
  };

  Stage stage = Stage::download;
  std::string_view item;    // a file's or a device's name, or empty
  std::uint64_t done = 0;   // bytes; but graphs to compile, tokens to sample, steps to measure
  std::uint64_t total = 0;  // 0 if unknown
};

struct LoadOptions {
  std::string low_bit = "auto";   // auto, or a type such as sym_int4, q4_k, fp16 or f32
  std::string device = "auto";    // auto, or a name from devices()
  std::string prefill_device;     // empty follows `device`
  std::string decode_device;      // empty follows `device`
  std::string prefer = "speed";   // or energy: what the device `auto` saves
  std::string kv_cache = "auto";  // auto, f32, f16, int8, fp8 or int4
  std::filesystem::path chat_template;
  // A matrix stays as the file has it if its module's dotted path contains one of these. A tied
  // embedding and head are one matrix, which "lm_head" names too.
  std::vector<std::string> keep_float;
  bool mixed_precision = false;  // an 8-bit head under `auto`, or a type of under 6 bits
  int threads = 0;               // 0 takes one for each core that this process may use
  int context = 0;               // tokens per sequence; 0 takes the model's own, or what fits
  int cache_tokens = 0;          // shared by all running sequences; 0 takes `context`

  // Both are called on the loading thread. on_progress may throw to abandon the load. Without
  // on_warning, warnings go to standard error.
  std::function<void(const Progress&)> on_progress;
  std::function<void(std::string_view)> on_warning;

  int group_size = 0;             // weights that share a scale; 0 takes the type's own
  std::string embedding_low_bit;  // the token embedding's type; empty follows `low_bit`
  bool disk_embedding = false;    // the token embedding stays in its file, and is read row by row
  std::filesystem::path lora;     // a PEFT adapter's folder
  std::filesystem::path imatrix;  // llama.cpp's importance matrix, to quantize by
  bool calibrate = false;         // quantizes by the model's own activations
  std::string calibration_text;   // the text itself; empty lets the model write its own
  bool skip_divergence = false;   // convert() does not measure ModelInfo::kl_divergence
  std::filesystem::path mmproj;   // a GGUF model's vision tower; empty looks beside the model
  std::string vision_device;      // encodes images; empty follows the prefill device
  int image_tokens = 0;           // the most for one image; 0 takes the model's own, up to 2,048

  std::size_t max_memory = 0;  // bytes for the whole plan; 0 takes what is free
  std::string draft;           // a small model with the same tokens, to guess ahead
  bool speculative = false;    // a 4-bit copy of the model guesses ahead
  bool fit_cache = false;      // cache_tokens is an upper limit, and the most that fit are taken
};

struct ModelInfo {
  std::string family;
  std::filesystem::path folder;  // or a GGUF model's file
  std::uint64_t parameters = 0;
  std::string low_bit;         // what the matrices are in, such as "sym_int4"
  double bits_per_weight = 0;  // scales and padding included
  int layers = 0;
  int hidden_size = 0;
  int vocabulary = 0;  // rows of the output head
  int trained_context = 0;
  int context = 0;
  std::string kv_cache;

  // The memory plan. Nothing else grows with use.
  std::size_t weight_bytes = 0;
  std::size_t cache_bytes = 0;
  std::size_t scratch_bytes = 0;

  std::string prefill_device;
  std::string decode_device;
  std::string device_reason;  // why `auto` chose them; empty if they were named
  std::string instruction_set;
  int threads = 0;

  Sampling sampling;  // the defaults that the model's files give: all set but the seed
  std::vector<TokenId> stop_tokens;
  double load_seconds = 0;  // without the download

  // Of the vision tower, whose memory is in the plan above. Empty or 0 for a text model.
  std::string vision_device;
  std::string vision_low_bit;
  int image_tokens = 0;  // the most that one image becomes, apart from the markers around it

  // Only from convert(): KL(original || saved) in nats per token, on about 250 built-in tokens.
  // Empty if it was skipped, for an encoder, and without a tokenizer.
  std::optional<double> kl_divergence;

  int cache_tokens = 0;           // shared by all running sequences
  std::size_t memory_budget = 0;  // what the plan had to fit
  std::string draft;              // the model that guesses ahead; empty if there is none

  // The defaults of a chat. They equal `sampling`, unless the model has a chat template and its
  // files do not say how to sample.
  Sampling chat_sampling;
};

// What the engine is doing, as of its last step.
struct Activity {
  int running_requests = 0;
  int waiting_requests = 0;   // for a place in the steps, or for the cache
  int used_cache_tokens = 0;  // in the pages that running requests hold
};

struct DeviceInfo {
  std::string name;         // cpu, gpu, npu, openvino-cpu, npu-emulated or reference
  std::string description;  // what it is; empty if it is absent
  std::string driver;       // empty if it needs none
  bool usable = false;
  bool for_testing = false;  // really runs on the CPU, and `auto` never takes it
  std::string problem;       // if it is not usable: why, and what to install
};

// Every device that can be named, whether this machine has it or not.
std::vector<DeviceInfo> devices();

// A loaded model and the engine that runs it. Copies share both; safe from several threads, whose
// requests run together. `model` is a folder, a GGUF file or a Hugging Face id.
class Model {
 public:
  static Model load(const std::string& model, const LoadOptions& options = {});

  // What load() would give, without reading the weights. A model too large for memory only warns.
  static ModelInfo inspect(const std::string& model, const LoadOptions& options = {});

  // Saves the low-bit model as a self-contained folder, whole or not at all. `folder` must be new,
  // empty, or hold nothing but an earlier saved model.
  static ModelInfo convert(const std::string& model, const std::filesystem::path& folder,
                           const LoadOptions& options = {});

  const ModelInfo& info() const;

  // Writes what convert() would, under the same rules. Requests run on meanwhile.
  void save(const std::filesystem::path& folder) const;

  // As load() with these options, but from this model's packed weights, which the two then share.
  // It can change the devices, threads, context, cache, image_tokens and max_memory. Any other
  // option must be left out or be as it was. This model stays as it is, also if the call throws.
  Model reload(const LoadOptions& options) const;

  bool has_tokenizer() const;
  const Tokenizer& tokenizer() const;  // throws if the folder has none
  // The same, but it throws for a text of megabytes as soon as that is sure to exceed the context.
  Tokenizer prompt_tokenizer() const;

  // Returns at once, or throws if the request cannot be right. The stream keeps the model alive.
  Stream submit(Request request) const;

  Activity activity() const;

  struct State;

 private:
  explicit Model(std::shared_ptr<State> state);

  std::shared_ptr<State> state_;
};

}  // namespace nybble
