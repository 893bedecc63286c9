#include "console/loading.h"

#include <fmt/core.h>

#include <vector>

#include "base/error.h"
#include "base/process_exit.h"
#include "base/terminal.h"

namespace nybble::cli {
namespace {

struct StageWords {
  std::string_view label;
  std::string_view unit;  // empty for the stages that count bytes
};

StageWords words_for(Progress::Stage stage) {
  switch (stage) {
    case Progress::Stage::download:
      return {"downloading"};
    case Progress::Stage::quantize:
      return {"loading"};
    case Progress::Stage::write:
      return {"writing"};
    case Progress::Stage::sample:
      return {"writing calibration text", "tokens"};
    case Progress::Stage::calibrate:
      return {"calibrating"};
    case Progress::Stage::measure:
      return {"measuring the divergence", "steps"};
    case Progress::Stage::compile:
      return {"compiling for", "graphs"};
  }
  return {};
}

// Models whose end would wait for a compile.
std::vector<Model>& unsettled_models() {
  static std::vector<Model> models;
  return models;
}

void release_settled_models() {
  std::erase_if(unsettled_models(),
                [](const Model& model) { return current_placement(model).settled; });
}

std::string describe_phases(const std::string& prefill, const std::string& decode) {
  return prefill == decode ? decode : fmt::format("{} for prefill, {} for decode", prefill, decode);
}

bool is_stand_in(const std::string& device) { return device_kind(device) == DeviceKind::stand_in; }

}  // namespace

void end_if_interrupted() {
  if (take_interrupt()) fail(ErrorKind::cancelled, "interrupted");
}

LoadOptions reporting(LoadOptions options, ProgressBar& bar) {
  options.on_progress = [&bar](const Progress& progress) {
    end_if_interrupted();
    const auto [name, unit] = words_for(progress.stage);
    std::string label(name);
    if (!progress.item.empty()) label += fmt::format(" {}", progress.item);
    std::string amount = format_bytes(progress.done);
    if (progress.total > 0) amount += " of " + format_bytes(progress.total);
    if (!unit.empty()) amount = fmt::format("{} of {} {}", progress.done, progress.total, unit);
    bar.show(label, progress.done, progress.total, amount);
  };
  options.on_warning = [](std::string_view warning) { note(fmt::format("warning: {}", warning)); };
  return options;
}

Model load_model(const std::string& model, const LoadOptions& options) {
  release_settled_models();
  ProgressBar bar;
  Model loaded = Model::load(model, reporting(options, bar));
  keep_until_settled(loaded);
  note(describe_loaded(loaded.info()));
  if (const ModelInfo& info = loaded.info(); info.image_tokens > 0) {
    const std::size_t planned = info.weight_bytes + info.cache_bytes + info.scratch_bytes;
    note(fmt::format("{}; {} of memory planned in all", describe_tower(info),
                     format_bytes(planned)));
  }
  return loaded;
}

void keep_until_settled(const Model& model) {
  if (!current_placement(model).settled) unsettled_models().push_back(model);
}

void abandon_background_work(int status) {
  release_settled_models();
  if (!unsettled_models().empty()) exit_at_once(status);
}

std::string describe_placement(const Placement& placement) {
  return describe_phases(placement.prefill_device, placement.decode_device) +
         (placement.reason.empty() ? "" : ": ") + placement.reason;
}

std::string describe_devices(const ModelInfo& info) {
  const bool emulated = is_stand_in(info.prefill_device) || is_stand_in(info.decode_device);
  return fmt::format("{} ({}{}, {} thread{})",
                     describe_phases(info.prefill_device, info.decode_device),
                     emulated ? "stand-ins compute on the CPU; " : "", info.instruction_set,
                     info.threads, info.threads == 1 ? "" : "s");
}

std::string describe_loaded(const ModelInfo& info) {
  return fmt::format("{} in {}{} on {}{}{}", info.family, describe_type(info),
                     info.draft.empty() ? "" : ", drafted by " + info.draft + ",",
                     describe_devices(info), info.device_reason.empty() ? "" : ": ",
                     info.device_reason);
}

std::string describe_tower(const ModelInfo& info) {
  return fmt::format("vision tower in {} on {}", info.vision_low_bit, info.vision_device);
}

std::string describe_type(const ModelInfo& info) {
  return fmt::format("{} ({:.2f} bits per weight)", info.low_bit, info.bits_per_weight);
}

}  // namespace nybble::cli
