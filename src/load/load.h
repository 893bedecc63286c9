#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "load/compile.h"

// Every way to load a model. Each goes down the same line of stages, which have a file each:
// locate, read, plan, compile.
namespace nybble {

// Stops before compiling, so it reads no matrix.
RunPlan plan_model(const std::string& name, Use use, const LoadSettings& settings);

std::shared_ptr<Model::State> load_model(const std::string& name, const LoadSettings& settings);
std::shared_ptr<Encoder::State> load_encoder(const std::string& name, const LoadSettings& settings);

// The tensors are not read after this returns.
std::shared_ptr<Model::State> load_model(const Config& config, Tensors tensors,
                                         const LoadSettings& settings);

// Plans and compiles a loaded model again. The result shares its packed matrices.
std::shared_ptr<Model::State> reload_model(const Model::State& loaded,
                                           const LoadSettings& settings);

// Writes the model to `folder` instead of compiling it, and holds one packed matrix at a time.
ModelInfo convert_model(const std::string& name, const std::filesystem::path& folder,
                        const LoadSettings& settings, bool measures_divergence);

}  // namespace nybble
