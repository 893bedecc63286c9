#include "devices/devices.h"

#include <string_view>

#include "backends/openvino/openvino_backend.h"
#include "base/accelerators.h"
#include "base/error.h"
#include "base/isa.h"
#include "base/machine.h"
#include "devices/counters.h"
#include "graph/cache_type.h"
#include "options/callbacks.h"
#include "options/threads.h"

namespace nybble {
namespace {

bool is_intel(std::string_view name) { return name == "gpu" || name == "npu"; }

std::string describe(openvino::Target target, const openvino::Availability& found) {
  if (target == openvino::Target::openvino_cpu) return "the GPU's graph, computed on the CPU";
  if (target == openvino::Target::npu_emulated) return "the NPU's graph, computed on the CPU";
  return found.full_name;
}

void check_name(std::string_view setting, const std::string& name) {
  if (name == "auto" || name == "cpu" || name == "reference" || openvino::find_target(name)) return;
  fail(ErrorKind::invalid_argument,
       "{} is \"{}\", but must be auto, cpu, gpu or npu, or for testing openvino-cpu, npu-emulated "
       "or reference",
       setting, name);
}

// What the options name, or the usual one.
CacheType named_cache(const LoadOptions& options) {
  return options.kv_cache == "auto" ? CacheType::f16 : parse_cache_type(options.kv_cache);
}

void check_usable(const std::string& name, const LoadOptions& options) {
  if (name != "cpu") refuse_quantized_cache(named_cache(options), name);
  const std::optional<openvino::Target> target = openvino::find_target(name);
  if (!target) return;
  if (is_intel(name) && options.kv_cache == "f32") {
    fail(
        ErrorKind::invalid_argument,
        "the kv-cache type f32 cannot be used on {}, whose cache is f16; use f16 or the device cpu",
        name);
  }
  if (is_intel(name) && options.low_bit == "f32") {
    fail(ErrorKind::invalid_argument,
         "the low-bit type f32 cannot be used on {}, which computes in f16; use fp16 or the device "
         "cpu",
         name);
  }
  if (const DeviceInfo device = openvino_device_info(*target); !device.usable) {
    fail(ErrorKind::device, "the device {} cannot be used: {}", name, device.problem);
  }
}

placement::Goal parse_goal(const std::string& prefer) {
  if (prefer == "speed") return placement::Goal::speed;
  if (prefer == "energy") return placement::Goal::energy;
  fail(ErrorKind::invalid_argument, "prefer is \"{}\", but must be speed or energy", prefer);
}

// For a request with a phase that is left to `auto`.
void find_candidates(DeviceRequest& request, const LoadOptions& options) {
  if (request.prefill != "cpu" || request.decode != "cpu") {
    request.reason = "the phase that has no named device runs on the CPU";
    return;
  }
  const IntelDevices present = find_intel_devices("/", telemetry::sysfs_folder());
  if (!present.gpu && !present.npu) {
    request.reason = "this machine has no Intel GPU or NPU";
    return;
  }
  if (options.low_bit == "f32" || options.kv_cache == "f32") {
    request.reason = "only the CPU computes in f32";
    return;
  }
  if (is_quantized(named_cache(options))) {
    request.reason = fmt::format("only the CPU keeps the cache in {}", options.kv_cache);
    return;
  }
  if (present.gpu) request.candidates.emplace_back("gpu");
  if (present.npu) request.candidates.emplace_back("npu");
  if (request.wishes.goal != placement::Goal::energy) return;
  if (const std::string problem = telemetry::Counters().energy_problem(); !problem.empty()) {
    warn(options, fmt::format("without an earlier measurement of energy, devices are chosen for "
                              "speed: {}",
                              problem));
  }
}

}  // namespace

DeviceInfo openvino_device_info(openvino::Target target) {
  const openvino::Availability found = openvino::probe(target);
  DeviceInfo device{.name = std::string(openvino::target_name(target)), .usable = found.available};
  device.for_testing = !is_intel(device.name);
  device.description = describe(target, found);
  if (found.available) {
    device.driver = fmt::format("{}{}OpenVINO {}", found.driver, found.driver.empty() ? "" : ", ",
                                found.runtime);
  } else {
    device.problem = found.reason + (found.remedy.empty() ? "" : "; ") + found.remedy;
  }
  return device;
}

std::string describe_cpu() {
  return fmt::format("{} ({})", processor_name(), isa_name(preferred_isa()));
}

std::vector<DeviceInfo> devices() {
  std::vector<DeviceInfo> all{{.name = "cpu", .description = describe_cpu(), .usable = true}};
  for (const openvino::Target target : openvino::all_targets()) {
    all.push_back(openvino_device_info(target));
  }
  all.push_back({.name = "reference",
                 .description = "the plain definition of each op, in scalar f32",
                 .usable = true,
                 .for_testing = true});
  return all;
}

bool DeviceRequest::needs_f16_cache() const { return prefill != decode || is_intel(decode); }

DeviceRequest request_devices(const LoadOptions& options) {
  check_threads(options.threads);
  const auto& prefill = options.prefill_device.empty() ? options.device : options.prefill_device;
  const auto& decode = options.decode_device.empty() ? options.device : options.decode_device;
  check_name("device", options.device);
  check_name("prefill device", prefill);
  check_name("decode device", decode);

  DeviceRequest request{.prefill = prefill == "auto" ? "cpu" : prefill,
                        .decode = decode == "auto" ? "cpu" : decode,
                        .wishes = {.goal = parse_goal(options.prefer),
                                   .prefill_on_cpu = prefill == "cpu",
                                   .decode_on_cpu = decode == "cpu"}};
  const bool has_auto = prefill == "auto" || decode == "auto";
  const bool starts_on_cpu = request.prefill == "cpu" && request.decode == "cpu";
  if (request.wishes.goal == placement::Goal::energy && !(has_auto && starts_on_cpu)) {
    fail(ErrorKind::invalid_argument,
         "prefer energy guides the device auto, but the devices are named; leave out one or the "
         "other");
  }
  if (request.prefill != request.decode && options.kv_cache == "f32") {
    fail(ErrorKind::invalid_argument,
         "the kv-cache type f32 cannot be kept from {} to {}, since the cache travels as f16; use "
         "f16 or one device",
         request.prefill, request.decode);
  }
  check_usable(request.prefill, options);
  check_usable(request.decode, options);
  if (has_auto) find_candidates(request, options);

  const bool scalar = request.prefill == "reference" && request.decode == "reference";
  request.instruction_set = scalar ? "scalar" : isa_name(preferred_isa());
  request.pool =
      std::make_shared<ThreadPool>(options.threads > 0 ? options.threads : default_threads());
  return request;
}

}  // namespace nybble
