// The record that docs/reference/benchmark.md specifies. Scripts read it: add keys, never drop or
// rename one.
#include "bench/record.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "base/machine.h"
#include "base/process_identity.h"
#include "nybble/placement.h"

namespace nybble::cli {
namespace {

constexpr int kSchemaVersion = 1;

Json unmeasured(std::initializer_list<const char*> keys) {
  Json object = Json::object();
  for (const char* key : keys) object[key] = nullptr;
  return object;
}

Json bytes_or_null(std::size_t bytes) { return bytes > 0 ? Json(bytes) : Json(); }

std::string upper_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::toupper(letter));
  return text;
}

Json by_domain(const std::vector<DomainValue>& values) {
  Json object;
  for (const DomainValue& entry : values) object[entry.domain] = or_null(entry.value);
  return object;
}

// The nulls that follow from the rest are filled by derive_metrics().
Json phase_record(const std::optional<Phase>& phase, const char* logits_key) {
  Json object = unmeasured({"seconds", "device", "handover_s", "gross_j", "net_j", "watts",
                            "npu_busy_delta_us", "npu_utilization", "npu_memory_bytes",
                            "gpu_active_fraction", "gpu_freq_mhz_before", "gpu_freq_mhz_after",
                            "gpu_freq_mhz_max", "gpu_sample_count"});
  object[logits_key] = unmeasured({"sum", "l2", "top1", "sha256"});
  if (!phase) return object;
  object["seconds"] = phase->seconds;
  object["device"] = upper_case(phase->device);
  object["handover_s"] = or_null(phase->handover_seconds);
  object["gross_j"] = by_domain(phase->joules);
  object["npu_busy_delta_us"] = or_null(phase->npu_busy_us);
  object["npu_memory_bytes"] = or_null(phase->npu_memory_bytes);
  object["gpu_active_fraction"] = or_null(phase->gpu_active_fraction);
  if (!phase->gpu_mhz.empty()) {
    object["gpu_freq_mhz_before"] = phase->gpu_mhz.front();
    object["gpu_freq_mhz_after"] = phase->gpu_mhz.back();
    object["gpu_freq_mhz_max"] = std::ranges::max(phase->gpu_mhz);
    object["gpu_sample_count"] = phase->gpu_mhz.size();
  }
  const Fingerprint& logits = phase->logits;
  object[logits_key] = {
      {"sum", logits.sum}, {"l2", logits.l2}, {"top1", logits.top1}, {"sha256", logits.sha256}};
  return object;
}

Json trial_record(const Trial& trial, std::size_t repeat) {
  Json record = {{"repeat", repeat},
                 {"metrics", {{"decode_tokens_per_s", or_null(trial.decode_tokens_per_second)}}},
                 {"prefill", phase_record(trial.prefill, "logits")},
                 {"first_decode", phase_record(trial.first_decode, "logits")},
                 {"steady_decode", phase_record(trial.steady_decode, "final_logits")}};
  record["steady_decode"]["token_latencies_s"] = trial.token_latencies;
  return record;
}

Json placement_record(const BenchResult& result) {
  const std::string prefill = upper_case(result.prefill_device);
  const std::string decode = upper_case(result.decode_device);
  const char* own_mode = prefill == decode ? "single" : "staged";
  return {{"key", result.prefill_device + "_" + result.decode_device},
          {"label", fmt::format("{} -> {}", prefill, decode)},
          {"mode", result.is_baseline ? "npuw_llm" : own_mode},
          {"prefill_device", prefill},
          {"decode_device", decode}};
}

void add_trials(Json& record, const std::vector<Trial>& trials) {
  Json list = Json::array();
  for (const Trial& trial : trials) {
    record["prompt_sha256"] = trial.prompt_sha256;
    list.push_back(trial_record(trial, list.size()));
    Json& used = record["execution_devices"];
    for (const char* phase : kPhases) {
      const Json& device = list.back()[phase]["device"];
      if (!device.is_null() && std::find(used.begin(), used.end(), device) == used.end())
        used += device;
    }
  }
  record["trials"] = list;
}

void add_devices(Json& record, std::span<const DeviceInfo> devices) {
  for (const DeviceInfo& device : devices) {
    if (!device.usable || device.for_testing || is_cpu(device.name)) continue;
    const std::string name = upper_case(device.name);
    record["available_devices"].push_back(name);
    record["devices"][name] = {{"FULL_DEVICE_NAME", device.description},
                               {"DRIVER_VERSION", text_or_null(device.driver)}};
  }
}

// OpenVINO takes every value as text; the record has numbers and "{KEY:VALUE}" maps as JSON.
Json property_value(const std::string& text) {
  if (const std::size_t colon = text.find(':'); text.starts_with('{') && colon != text.npos) {
    return {{text.substr(1, colon - 1), text.substr(colon + 1, text.size() - colon - 2)}};
  }
  const Json number = Json::parse(text, nullptr, false);
  return number.is_number_integer() ? number : Json(text);
}

void add_compilation(Json& record, const Compilation& compilation) {
  record["openvino_version"] = text_or_null(compilation.openvino_version);
  record["read_model_s"] = or_null(compilation.read_seconds);
  record["compile_s"] = or_null(compilation.compile_seconds);
  for (const auto& [name, value] : compilation.properties) {
    record["properties"][name] = property_value(value);
  }
}

void add_baseline(Json& record, const BaselineInfo& info) {
  record["model"]["family"] = text_or_null(info.family);
  record["model"]["ir"] = info.ir.string();
  record["compile_target"] = "NPU";  // the plug-in that holds the pipeline, wherever it computes
}

void add_model(Json& record, const ModelInfo& info) {
  record["model"]["family"] = info.family;
  record["model"]["size_b"] = static_cast<double>(info.parameters) / 1e9;
  record["compile_target"] =
      upper_case(is_cpu(info.decode_device) ? info.prefill_device : info.decode_device);
  record["low_bit"] = info.low_bit;
  record["bits_per_weight"] = info.bits_per_weight;
  record["kv_cache"] = info.kv_cache;
  record["threads"] = info.threads;
  record["instruction_set"] = info.instruction_set;
  record["load_s"] = info.load_seconds;
  record["memory_plan"] = {{"weight_bytes", info.weight_bytes},
                           {"cache_bytes", info.cache_bytes},
                           {"scratch_bytes", info.scratch_bytes}};
}

Json op_list(const std::vector<OpSeconds>& ops) {
  Json list = Json::array();
  for (const OpSeconds& op : ops) list.push_back({{"op", op.op}, {"seconds", op.seconds}});
  return list;
}

void add_explanation(Json& record, const BenchResult& result) {
  if (result.cost) {
    record["cost"] = {{"prefill_multiply_adds_per_token", result.cost->prefill_multiply_adds},
                      {"decode_bytes_per_step", result.cost->decode_bytes}};
  }
  if (result.limits) {
    const BenchSummary summary = summarize(result);
    record["limits"] = {{"multiply_adds_per_s", result.limits->multiply_adds_per_second},
                        {"bytes_per_s", result.limits->bytes_per_second},
                        {"prefill_share", or_null(summary.prefill_share)},
                        {"decode_share", or_null(summary.decode_share)}};
  }
  if (result.profile) {
    record["profile"] = {{"prefill", op_list(result.profile->prefill)},
                         {"decode_step", op_list(result.profile->decode)}};
  }
}

}  // namespace

Json bench_record(const BenchResult& result, std::span<const DeviceInfo> devices) {
  const Workload& workload = result.workload;
  Json record = {
      {"schema_version", kSchemaVersion},
      {"ok", !result.error},
      {"model", {{"key", result.model}, {"family", nullptr}, {"size_b", nullptr}, {"ir", nullptr}}},
      {"placement", placement_record(result)},
      {"prompt_length", workload.prompt_tokens},
      {"output_tokens", workload.output_tokens},
      {"context_length", std::int64_t{workload.prompt_tokens} + workload.output_tokens},
      {"sequences", workload.sequences},
      {"host", {{"hostname", text_or_null(host_name())}, {"pid", process_id()}}},
      {"available_devices", Json::array({"CPU"})},
      {"devices", {{"CPU", {{"FULL_DEVICE_NAME", processor_name()}}}}},
      {"properties", Json::object()},
      {"energy_domains", Json::array()},
      {"idle_watts", by_domain(result.idle.watts)},
      {"energy_problem", text_or_null(result.idle.problem)},
      {"load_peak_memory_bytes", bytes_or_null(result.load_peak_memory)},
      {"peak_memory_bytes", bytes_or_null(result.peak_memory)}};
  record.update(unmeasured({"openvino_version", "prompt_sha256", "read_model_s", "compile_s",
                            "compile_target", "execution_devices", "low_bit", "bits_per_weight",
                            "kv_cache", "threads", "instruction_set", "load_s", "memory_plan",
                            "cost", "limits", "profile"}));
  if (result.error) record["error"] = *result.error;
  if (result.info) add_model(record, *result.info);
  if (result.baseline) add_baseline(record, *result.baseline);
  if (result.compilation) add_compilation(record, *result.compilation);
  for (const DomainValue& idle : result.idle.watts) record["energy_domains"] += idle.domain;
  add_devices(record, devices);
  add_explanation(record, result);
  add_trials(record, result.trials);
  derive_metrics(record);
  return Json::parse(json_line(record));  // with valid UTF-8 and finite numbers only
}

}  // namespace nybble::cli
