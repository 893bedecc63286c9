#pragma once

#include <string>

#include "console/console.h"
#include "nybble/model.h"
#include "nybble/placement.h"

namespace nybble::cli {

// Throws if Ctrl-C was pressed under an InterruptGuard.
void end_if_interrupted();

// `options` with progress shown on `bar`, which must outlive their use, and with warnings shown.
LoadOptions reporting(LoadOptions options, ProgressBar& bar);

// Loads with a progress bar, then says on standard error what runs where.
Model load_model(const std::string& model, const LoadOptions& options);

// Lets abandon_background_work() know of a model that load_model() did not load.
void keep_until_settled(const Model& model);

// Ends the process at once if a model may be compiling in the background, which cannot be
// interrupted and must not see the libraries shut down. Otherwise returns.
void abandon_background_work(int status);

// "npu for prefill, cpu for decode: measured to be fastest"
std::string describe_placement(const Placement& placement);

// "cpu (avx2, 8 threads)"
std::string describe_devices(const ModelInfo& info);

// "llama in sym_int4 (4.50 bits per weight) on cpu (avx2, 8 threads)", and why
std::string describe_loaded(const ModelInfo& info);

// "sym_int4 (4.50 bits per weight)"
std::string describe_type(const ModelInfo& info);

// "vision tower in sym_int8 on cpu"
std::string describe_tower(const ModelInfo& info);

}  // namespace nybble::cli
