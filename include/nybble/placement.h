#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "nybble/model.h"

namespace nybble {

// A stand-in is for testing: it runs an accelerator's code on the CPU.
enum class DeviceKind : std::uint8_t { cpu, reference, accelerator, stand_in };

// Unlike devices(), this loads no driver. A name that no device has counts as an accelerator's.
DeviceKind device_kind(std::string_view name);

inline bool is_cpu(std::string_view name) { return device_kind(name) == DeviceKind::cpu; }

struct Placement {
  std::string prefill_device;
  std::string decode_device;
  std::string reason;  // why `auto` chose them; empty if they were named
  // False while `auto` has work left in the background. Until then the CPU answers, and destroying
  // the model may have to wait for one graph to compile.
  bool settled = true;
};

// ModelInfo has the placement as it was known at the load; this is the latest.
Placement current_placement(const Model& model);

// Waits until `auto` has measured and loaded what it needs. Requests that run meanwhile delay it.
Placement settle_placement(const Model& model);

// One model on one device. The figures hold only if there is no problem.
struct DeviceCheck {
  std::string device;
  bool present = false;
  std::string problem;  // why it is absent, failed to compile, computed wrongly or did not fit
  double compile_seconds = 0;
  // From the CPU's logits, over their spread: 0 if they are equal, 1.4 if they are unrelated.
  double logit_distance = 0;
  double prefill_tokens_per_second = 0;
  double decode_tokens_per_second = 0;
  double handover_seconds_per_token = 0;
  std::size_t extra_bytes = 0;  // on top of the CPU's
  // Of the whole processor package. Unset where that cannot be read.
  std::optional<double> prefill_joules_per_token;
  std::optional<double> decode_joules_per_token;
};

struct PlacementCheck {
  std::vector<DeviceCheck> devices;  // the CPU first
  Placement choice;                  // what `auto` makes of them; no device if they were named
  std::filesystem::path record;      // where `auto` will find them; empty if it will not
  std::string energy_problem;        // why energy was not read, and how to allow it
};

// Compiles the model for the GPU and the NPU, compares their logits with the CPU's, times all three
// and records that for `auto`. If `options` name devices, it tries those and records nothing.
PlacementCheck check_placement(const std::string& model, const LoadOptions& options = {});

}  // namespace nybble
