#pragma once

#include <memory>
#include <span>
#include <string>

#include "devices/auto_placer.h"
#include "load/load_plan.h"

namespace nybble {

// The plan's wishes, with what its graph and context mean for these devices.
placement::Wishes wishes_for(const LoadPlan& plan, std::span<const std::string> devices);

// What `auto` will do, as far as is known without loading OpenVINO. Takes away the plan's
// candidates if they cannot be measured, or would give coarser results.
placement::Choice expect_placement(LoadPlan& plan);

// Null if the plan has no candidates.
std::unique_ptr<placement::AutoPlacer> start_placer(const LoadPlan& plan,
                                                    placement::StagedExecutor& staged);

}  // namespace nybble
