#pragma once

#include <memory>
#include <string>

#include "devices/auto_placer.h"
#include "nybble/model.h"

// What src/engine/placement needs of the real machine: back ends, meters and files.
namespace nybble {

// `name` is one of OpenVINO's devices. The callbacks of `options` are called on the thread that
// compiles. `cancel` may be null.
placement::Accelerator open_accelerator(const std::string& name, const std::string& identity,
                                        const std::shared_ptr<ThreadPool>& pool,
                                        const LoadOptions& options,
                                        const placement::CancelFlag& cancel = nullptr);

// The CPU and the reference: they share the packed weights, and need no check.
bool is_our_device(const std::string& name);

// Any device by its name. Throws if it cannot be used.
placement::Accelerator open_device(const std::string& name, const std::string& identity,
                                   const std::shared_ptr<ThreadPool>& pool,
                                   const LoadOptions& options);

placement::Testbed make_testbed(const Graph& graph, const CompileOptions& options,
                                const std::shared_ptr<ThreadPool>& pool);

// The clock, and the energy of the processor packages if it can be read.
placement::Meter machine_meter();

placement::SurveyFile survey_file(const std::string& identity, int context, int threads);

}  // namespace nybble
