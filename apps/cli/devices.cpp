#include <fmt/core.h>

#include "base/error.h"
#include "commands.h"
#include "console/console.h"
#include "console/json_value.h"
#include "console/loading.h"
#include "nybble/placement.h"

namespace nybble::cli {
namespace {

std::string list_text(const std::vector<DeviceInfo>& all) {
  std::string text;
  for (const DeviceInfo& device : all) {
    std::string line = device.usable ? device.description : "cannot be used: " + device.problem;
    if (!device.driver.empty()) line += "; " + device.driver;
    text +=
        fmt::format("{:<14}{}{}\n", device.name, device.for_testing ? "for testing; " : "", line);
  }
  return text;
}

std::string list_json(const std::vector<DeviceInfo>& all) {
  Json list = Json::array();
  for (const DeviceInfo& device : all) {
    list.push_back({{"name", device.name},
                    {"usable", device.usable},
                    {"for_testing", device.for_testing},
                    {"description", text_or_null(device.description)},
                    {"driver", text_or_null(device.driver)},
                    {"problem", text_or_null(device.problem)}});
  }
  return json_line(list);
}

std::string describe(const DeviceCheck& device) {
  if (!device.problem.empty()) {
    return fmt::format("{}: {}", device.present ? "FAILED" : "cannot be used", device.problem);
  }
  std::string text = fmt::format("prefill {:.0f} tokens/s, decode {:.1f} tokens/s",
                                 device.prefill_tokens_per_second, device.decode_tokens_per_second);
  if (device.prefill_joules_per_token && device.decode_joules_per_token) {
    text += fmt::format(", {:.1f} and {:.1f} mJ per token", 1e3 * *device.prefill_joules_per_token,
                        1e3 * *device.decode_joules_per_token);
  }
  if (is_cpu(device.device)) return text;
  return text + fmt::format(
                    "\n{:<14}logits {:.1f}% from the CPU's, hand-over {:.1f} ms per 1,000 tokens, "
                    "{} more memory, ready in {:.1f} s",
                    "", 100 * device.logit_distance, 1e6 * device.handover_seconds_per_token,
                    format_bytes(device.extra_bytes), device.compile_seconds);
}

std::string check_text(const PlacementCheck& check) {
  std::string text;
  const auto row = [&](std::string_view name, const std::string& value) {
    text += fmt::format("{:<14}{}\n", name, value);
  };
  for (const DeviceCheck& device : check.devices) row(device.device, describe(device));
  if (!check.energy_problem.empty()) row("energy", "not measured: " + check.energy_problem);
  if (!check.choice.prefill_device.empty()) row("auto", describe_placement(check.choice));
  if (!check.record.empty()) row("recorded in", check.record.string());
  return text;
}

std::string check_json(const PlacementCheck& check) {
  Json list = Json::array();
  for (const DeviceCheck& device : check.devices) {
    const bool works = device.problem.empty();
    const auto own = [&](auto value) { return works ? Json(value) : Json(); };
    const auto beside_cpu = [&](auto value) { return is_cpu(device.device) ? Json() : own(value); };
    list.push_back({{"name", device.device},
                    {"present", device.present},
                    {"problem", text_or_null(device.problem)},
                    {"prefill_tokens_per_second", own(device.prefill_tokens_per_second)},
                    {"decode_tokens_per_second", own(device.decode_tokens_per_second)},
                    {"prefill_joules_per_token", or_null(device.prefill_joules_per_token)},
                    {"decode_joules_per_token", or_null(device.decode_joules_per_token)},
                    {"handover_seconds_per_token", beside_cpu(device.handover_seconds_per_token)},
                    {"logit_distance", beside_cpu(device.logit_distance)},
                    {"extra_bytes", beside_cpu(device.extra_bytes)},
                    {"compile_seconds", beside_cpu(device.compile_seconds)}});
  }
  const Placement& choice = check.choice;
  const Json chosen = {{"prefill", choice.prefill_device},
                       {"decode", choice.decode_device},
                       {"reason", choice.reason}};
  return json_line({{"devices", list},
                    {"auto", choice.prefill_device.empty() ? Json() : chosen},
                    {"record", text_or_null(check.record.string())},
                    {"energy_problem", text_or_null(check.energy_problem)}});
}

}  // namespace

void list_devices(const DevicesArguments& arguments) {
  if (!arguments.check) {
    print(arguments.json ? list_json(devices()) : list_text(devices()));
    return;
  }
  note("compiling, checking and timing each device; leave the machine idle meanwhile");
  ProgressBar bar;
  const PlacementCheck check = check_placement(*arguments.check, reporting(arguments.load, bar));
  print(arguments.json ? check_json(check) : check_text(check));
  for (const DeviceCheck& device : check.devices) {
    if (device.present && !device.problem.empty()) {
      fail(ErrorKind::device, "{} failed its check: {}", device.device, device.problem);
    }
  }
}

}  // namespace nybble::cli
