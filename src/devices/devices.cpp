#include "devices/devices.h"

#include <fmt/ranges.h>

#include <string_view>

#include "backends/reference/reference_device.h"
#include "base/error.h"
#include "base/isa.h"
#include "base/machine.h"
#include "devices/counters.h"
#include "devices/registry.h"
#include "graph/cache_type.h"
#include "options/reporter.h"

namespace nybble {
namespace {

// The number formats that the options ask a device for.
struct Precision {
  bool f32_weights = false;
  CacheType cache = CacheType::f16;
};

// Such as "a, b or c".
std::string device_names(bool for_testing) {
  std::vector<std::string_view> names;
  for (const Device* device : registered_devices()) {
    if (device->capabilities().for_testing == for_testing) names.push_back(device->name());
  }
  return fmt::format("{} or {}", fmt::join(names.begin(), names.end() - 1, ", "), names.back());
}

// Null for "auto".
const Device* named_device(std::string_view setting, const std::string& name) {
  const Device* device = find_device(name);
  if (device != nullptr || name == "auto") return device;
  fail(ErrorKind::invalid_argument, "{} is \"{}\", but must be auto, {}, or for testing {}",
       setting, name, device_names(false), device_names(true));
}

void check_usable(const Device& device, const Precision& precision) {
  if (&device == &cpu_device()) return;  // a probe would only add to the start-up time
  if (!device.capabilities().keeps(precision.cache)) {
    refuse_quantized_cache(precision.cache, device.name());
    fail(
        ErrorKind::invalid_argument,
        "the kv-cache type f32 cannot be used on {}, whose cache is f16; use f16 or the device cpu",
        device.name());
  }
  if (precision.f32_weights && !device.capabilities().computes_f32) {
    fail(ErrorKind::invalid_argument,
         "the low-bit type f32 cannot be used on {}, which computes in f16; use fp16 or the device "
         "cpu",
         device.name());
  }
  if (const std::string problem = device.probe().problem; !problem.empty()) {
    fail(ErrorKind::device, "the device {} cannot be used: {}", device.name(), problem);
  }
}

// For a request with a phase that is left to `auto`.
void find_candidates(DeviceRequest& request, const Precision& precision) {
  if (!request.starts_on_cpu()) {
    request.reason = "the phase that has no named device runs on the CPU";
    return;
  }
  for (const Device* device : registered_devices()) {
    if (device->capabilities().automatic && device->seems_present()) {
      request.candidates.push_back(device);
    }
  }
  if (request.candidates.empty()) request.reason = "this machine has no Intel GPU or NPU";
  if (precision.f32_weights || precision.cache == CacheType::f32) {
    request.stay_on_cpu("only the CPU computes in f32");
  }
  if (is_quantized(precision.cache)) {
    request.stay_on_cpu(
        fmt::format("only the CPU keeps the cache in {}", cache_type_name(precision.cache)));
  }
}

}  // namespace

bool DeviceRequest::needs_f16_cache() const {
  return prefill != decode || decode->capabilities().cache_types.size() == 1;
}

bool DeviceRequest::needs_identity() const {
  return !prefill->capabilities().shares_weights || !decode->capabilities().shares_weights ||
         !candidates.empty();
}

std::string DeviceRequest::instruction_set() const {
  const bool scalar = prefill == &reference_device() && decode == prefill;
  return std::string(scalar ? "scalar" : isa_name(preferred_isa()));
}

void DeviceRequest::stay_on_cpu(std::string why) {
  if (!candidates.empty()) reason = std::move(why);
  candidates.clear();
}

DeviceRequest DeviceRequest::for_vision(const std::string& name, bool f32_weights) const {
  try {
    const Device* device = name.empty() ? nullptr : named_device("device", name);
    if (device == nullptr) {
      // An image's tiles vary in size, which does not suit fixed shapes.
      device = prefill->capabilities().row_cost == RowCost::padded ? &cpu_device() : prefill;
    }
    check_usable(*device, {.f32_weights = f32_weights});
    return {
        .prefill = device, .decode = device, .pool = std::make_shared<ThreadPool>(pool->threads())};
  } catch (const Error& error) {
    fail(error.kind(), "for the vision tower, {}", error.what());
  }
}

DeviceRequest request_devices(const LoadOptions& options) {
  const Device* both = named_device("device", options.device);
  const auto of_phase = [&](std::string_view setting, const std::string& name) {
    return name.empty() ? both : named_device(setting, name);
  };
  const Device* prefill = of_phase("prefill device", options.prefill_device);
  const Device* decode = of_phase("decode device", options.decode_device);
  const bool has_auto = prefill == nullptr || decode == nullptr;
  const bool saves_energy = options.prefer == "energy";
  const Precision precision{
      .f32_weights = options.low_bit == "f32",
      .cache = options.kv_cache == "auto" ? CacheType::f16 : parse_cache_type(options.kv_cache)};

  const Device* cpu = &cpu_device();
  DeviceRequest request{
      .prefill = prefill != nullptr ? prefill : cpu,
      .decode = decode != nullptr ? decode : cpu,
      .automatic = prefill == nullptr && decode == nullptr,
      .wishes = {.goal = saves_energy ? placement::Goal::energy : placement::Goal::speed,
                 .prefill_on_cpu = prefill == cpu,
                 .decode_on_cpu = decode == cpu}};
  if (saves_energy && !(has_auto && request.starts_on_cpu())) {
    fail(ErrorKind::invalid_argument,
         "prefer energy guides the device auto, but the devices are named; leave out one or the "
         "other");
  }
  if (request.prefill != request.decode && precision.cache == CacheType::f32) {
    fail(ErrorKind::invalid_argument,
         "the kv-cache type f32 cannot be kept from {} to {}, since the cache travels as f16; use "
         "f16 or one device",
         request.prefill->name(), request.decode->name());
  }
  check_usable(*request.prefill, precision);
  check_usable(*request.decode, precision);
  if (has_auto) find_candidates(request, precision);
  if (saves_energy && !request.candidates.empty()) {
    if (const std::string problem = telemetry::Counters().energy_problem(); !problem.empty()) {
      Reporter::of(options).warn(
          "without an earlier measurement of energy, devices are chosen for speed: " + problem);
    }
  }
  request.pool =
      std::make_shared<ThreadPool>(options.threads > 0 ? options.threads : default_threads());
  return request;
}

}  // namespace nybble
