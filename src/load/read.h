#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <future>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "encoder/sentence_modules.h"
#include "load/draft.h"
#include "load/settings.h"
#include "models/network.h"
#include "prompt/tokenizer_state.h"
#include "vision/vision_plan.h"

// The second stage of a load: builds the graphs, and chooses how each matrix will be stored.
namespace nybble {

struct ModelPaths {
  std::filesystem::path model;    // a folder or a GGUF file; empty for tensors in memory
  std::filesystem::path adapter;  // empty if there is none
};

// All about a model that is the same on every device and at every context. Its matrices are lazy
// handles: none is read before the model is compiled, and copies share them once they are packed.
struct ReadModel {
  const Graph& graph() const { return network.main_graph(); }

  // Each matrix once: the main graph's, then the vision tower's.
  std::vector<Weight> weights() const;

  double seconds_so_far() const;

  std::chrono::steady_clock::time_point started;  // moved forward by the time of any download
  Config config;
  ModelInfo info;  // the fields that follow from the files, without the tokenizer's stop tokens
  models::Network network;
  std::map<std::string, std::vector<float>> vectors;  // the small tensors, which saving needs
  std::string identity;                               // the key of its compiled graphs and timings

  std::shared_future<OptionalTokenizer> tokenizer;  // is read on another thread meanwhile
  std::optional<SentenceModules> sentence_modules;  // an encoder's
  std::optional<VisionSettings> vision_settings;    // these four are a vision model's
  std::optional<VisionTower> tower;
  std::string tower_identity;
  int image_tokens = 0;  // as the tower was asked for
  std::optional<Draft> draft;

  std::size_t resident_bytes = 0;  // the memory that its matrices have taken already
};

// What a model is wanted for. One of the other kind is refused.
enum class Use : std::uint8_t { any, generate, encode };

ReadModel read_files(const ModelPaths& paths, Use use, const LoadSettings& settings);
ReadModel read_tensors(const Config& config, Tensors tensors, const std::filesystem::path& adapter,
                       const LoadSettings& settings);

// A loaded model again, with its vision tower rebuilt if `settings` give images another size.
ReadModel read_again(ReadModel loaded, const LoadSettings& settings);

}  // namespace nybble
