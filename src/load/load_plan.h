#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "devices/devices.h"
#include "devices/placed_backend.h"
#include "encoder/sentence_modules.h"
#include "load/draft_plan.h"
#include "load/optional_tokenizer.h"
#include "models/network.h"
#include "nybble/model.h"
#include "vision/vision_plan.h"

namespace nybble {

// All that can be decided about a model before its matrices are read. Loading, inspecting and
// converting start from it.
struct LoadPlan {
  std::chrono::steady_clock::time_point started;  // after any download
  DeviceRequest device;
  Checkpoint checkpoint;
  models::Network network;  // with its encodings chosen
  std::string identity;     // of the model; empty unless OpenVINO may be needed
  std::unique_ptr<PlacedBackend> backend;
  CompileOptions compile;
  ModelInfo info;              // but for load_seconds and the tokenizer's stop token
  std::string memory_warning;  // set if the context was shortened to fit
  std::string memory_refusal;  // set if it does not fit

  bool borrowed = false;  // the tensors must not be read once the model is loaded
  std::optional<VisionSettings> vision_settings;  // these two: unset for a text model
  std::optional<VisionPlan> vision;
  std::filesystem::path adapter;  // its folder; empty if there is none
  std::optional<DraftPlan> draft;
  std::optional<SentenceModules> sentence_modules;  // an encoder's

  // Each matrix once: the decoder's, then the tower's.
  std::vector<Weight> weights() const;

  // Completes `info`.
  void finish(const OptionalTokenizer& tokenizer, const LoadOptions& options);

  double seconds() const;
};

// What a model is wanted for. One of the other kind is refused.
enum class Use : std::uint8_t { any, generate, encode };

// Checks the options before it downloads anything.
LoadPlan plan_load(const std::string& model, const LoadOptions& options, Use use = Use::any);

// The same for tensors that the caller only lends.
LoadPlan plan_load(const Config& config, Tensors tensors, const LoadOptions& options);

}  // namespace nybble
