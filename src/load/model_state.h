#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "devices/auto_placer.h"
#include "engine/engine.h"
#include "load/optional_tokenizer.h"
#include "nybble/model.h"
#include "vision/image_encoder.h"

namespace nybble {

struct LoadPlan;

// What saving needs besides the graph. The tokenizer's files are large, so they stay in `folder`.
struct SaveSource {
  static SaveSource of(const LoadPlan& plan, const LoadOptions& options);

  std::filesystem::path folder;              // absolute; empty if there is none
  std::map<std::string, std::string> files;  // by name; they replace the folder's
  std::filesystem::path lost_template;       // set if one was named that cannot be read twice
  std::map<std::string, std::vector<float>> vectors;
};

struct Model::State {
  static Model load(LoadPlan plan, const LoadOptions& options, const FileWatch& files = {});
  static State& of(const Model& model) { return *model.state_; }

  ModelInfo info;
  Graph graph;  // shares its weights with the executor
  CompileOptions compile;
  OptionalTokenizer tokenizer;
  SaveSource save_source;
  FileWatch files;  // for whatever reads weights; of no file if the model has copied them all
  std::unique_ptr<Engine> engine;
  std::unique_ptr<placement::AutoPlacer> placer;  // mostly null; must end before the engine does
  std::unique_ptr<ImageEncoder> vision;           // null for a text model; likewise

  struct Fingerprint {
    std::string text;
  };
  std::unique_ptr<Fingerprint> fingerprint = std::make_unique<Fingerprint>();

  Stream submit(Request request, Supplement supplement, std::shared_ptr<void> keep_alive) const;

  // Throws for a text model.
  ImageEncoder& image_encoder() const;
};

}  // namespace nybble
