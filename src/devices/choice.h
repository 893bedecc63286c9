#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>

#include "devices/survey.h"

namespace nybble::placement {

enum class Goal : std::uint8_t { speed, energy };

struct Wishes {
  Goal goal = Goal::speed;
  bool prefill_on_cpu = false;  // the user named it
  bool decode_on_cpu = false;
  std::size_t spare_bytes = 0;  // once the CPU has its weights and cache
  // Devices that cannot run the model, or would give coarser results than the CPU, each with why.
  std::map<std::string, std::string> left_out;
  int device_context = 0;  // that of the other devices, if it is shorter than the CPU's
};

struct Choice {
  std::string prefill = "cpu";
  std::string decode = "cpu";
  std::string reason;
  MemoryPlan memory;  // of the host, on top of the CPU's

  bool is_cpu_alone() const { return prefill == "cpu" && decode == "cpu"; }
};

// A clause for each device in Wishes::left_out, to end a reason with.
std::string describe_left_out(const Wishes& wishes);

// The pairing that answers a typical request in the least time or energy, among those that fit in
// memory and are no slower than the CPU in either phase or, with the hand-over, in all. Without
// energy figures the goal is speed.
Choice choose(const Survey& survey, const Wishes& wishes);

}  // namespace nybble::placement
