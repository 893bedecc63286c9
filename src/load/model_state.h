#pragma once

#include <memory>
#include <string>

#include "devices/auto_placer.h"
#include "engine/engine.h"
#include "load/read.h"
#include "load/save.h"
#include "nybble/model.h"
#include "vision/image_encoder.h"

namespace nybble {

// A loaded model: what the public Model and its copies share.
struct Model::State {
  static State& of(const Model& model) { return *model.state_; }

  // Wraps `state`, which was loaded with these options.
  static Model wrap(std::shared_ptr<State> state, const LoadOptions& options);

  const Graph& graph() const { return model.graph(); }

  Stream submit(Request request, Supplement supplement, std::shared_ptr<void> keep_alive) const;

  // Throws for a text model.
  ImageEncoder& image_encoder() const;

  ReadModel model;  // shares its matrices with the executor
  ModelInfo info;
  CompileOptions compile;
  OptionalTokenizer tokenizer;
  FileWatch files;      // those that it reads while it runs; none if it has copied all its weights
  FileWatch all_files;  // those that it was loaded from
  SaveSource save_source;
  LoadOptions loaded_with;  // without callbacks; only for Model::reload() to compare with
  std::string fingerprint;  // empty until model_fingerprint() needs it

  std::unique_ptr<Engine> engine;
  std::unique_ptr<placement::AutoPlacer> placer;  // mostly null; must end before the engine does
  std::unique_ptr<ImageEncoder> vision;           // null for a text model; likewise
};

}  // namespace nybble
