#pragma once

#include <memory>

#include "encoder/text_encoder.h"
#include "load/model_state.h"
#include "load/plan.h"

// The last stage of a load: quantizes the matrices, compiles the graphs and starts the engine.
namespace nybble {

// Rounds the matrices by their activations, if the settings ask for that.
void calibrate_if_asked(const ReadModel& model, const LoadSettings& settings);

// `files` are those that the model was read from. All three throw if the plan does not fit.
std::shared_ptr<Model::State> compile_model(RunPlan plan, const LoadSettings& settings,
                                            const FileWatch& files);
std::shared_ptr<Encoder::State> compile_encoder(RunPlan plan, const Reporter& reporter,
                                                const FileWatch& files);

// compile_model() for matrices that are packed already, and which `loaded` goes on using.
std::shared_ptr<Model::State> recompile_model(const RunPlan& plan, const Model::State& loaded,
                                              const Reporter& reporter);

}  // namespace nybble
