#include <memory>
#include <utility>

#include "c_api/boundary.h"
#include "c_api/handles.h"
#include "nybble/placement.h"

namespace nybble::c_api {
namespace {

constexpr nybble_load_options kDefaultLoadOptions{};
constexpr SizedStruct kLoadOptions{
    .name = "nybble_load_options",
    .first_size = offsetof(nybble_load_options, user_data) + sizeof(void*),
    .size = sizeof(nybble_load_options),
    .defaults = &kDefaultLoadOptions};

// C numbers the stages in the same order.
static_assert(static_cast<int>(Progress::Stage::measure) == NYBBLE_STAGE_MEASURE);

struct OwnedDevices : nybble_devices {
  std::vector<DeviceInfo> found = devices();
  std::vector<nybble_device> views;
  std::vector<const nybble_device*> pointers;
};

struct OwnedPlacement : nybble_placement {
  Placement found;
};

}  // namespace

std::filesystem::path path_of(const char* text, std::string_view name) {
  const std::string bytes = string_of(text, name);
  return std::u8string(bytes.begin(), bytes.end());
}

LoadOptions load_options_of(const nybble_load_options* given) {
  LoadOptions options;
  if (given == nullptr) return options;
  nybble_load_options from;
  kLoadOptions.read(given, &from);
  if (from.low_bit) options.low_bit = from.low_bit;
  if (from.device) options.device = from.device;
  if (from.prefill_device) options.prefill_device = from.prefill_device;
  if (from.decode_device) options.decode_device = from.decode_device;
  if (from.prefer) options.prefer = from.prefer;
  if (from.kv_cache) options.kv_cache = from.kv_cache;
  if (from.chat_template) options.chat_template = path_of(from.chat_template, "chat_template");
  options.keep_float = strings_of(from.keep_float, from.keep_float_count, "keep_float");
  options.mixed_precision = from.mixed_precision;
  options.threads = from.threads;
  options.context = from.context;
  options.cache_tokens = from.cache_tokens;
  if (from.embedding_low_bit) options.embedding_low_bit = from.embedding_low_bit;
  if (from.lora) options.lora = path_of(from.lora, "lora");
  if (from.imatrix) options.imatrix = path_of(from.imatrix, "imatrix");
  if (from.calibration_text) options.calibration_text = from.calibration_text;
  if (from.mmproj) options.mmproj = path_of(from.mmproj, "mmproj");
  if (from.vision_device) options.vision_device = from.vision_device;
  options.group_size = from.group_size;
  options.disk_embedding = from.disk_embedding;
  options.calibrate = from.calibrate;
  options.skip_divergence = from.skip_divergence;
  options.image_tokens = from.image_tokens;
  options.max_memory = from.max_memory;
  if (from.draft) options.draft = from.draft;
  options.speculative = from.speculative;
  apply_options(from.by_name, options_of(options), "loading");
  if (from.on_progress) {
    options.on_progress = [from](const Progress& progress) {
      const std::string item(progress.item);
      const nybble_progress view{.struct_size = sizeof view,
                                 .item = item.c_str(),
                                 .done = progress.done,
                                 .total = progress.total,
                                 .stage = static_cast<std::int32_t>(progress.stage)};
      if (!from.on_progress(&view, from.user_data)) {
        throw Error(ErrorKind::cancelled, "on_progress returned false");
      }
    };
  }
  if (from.on_warning) {
    options.on_warning = [from](std::string_view message) {
      from.on_warning(std::string(message).c_str(), from.user_data);
    };
  }
  return options;
}

OwnedInfo::OwnedInfo(ModelInfo from) : nybble_info{}, info(std::move(from)) {
  const std::u8string path = info.folder.u8string();
  folder_text.assign(path.begin(), path.end());
  static_cast<nybble_info&>(*this) = {
      .struct_size = sizeof(nybble_info),
      .family = info.family.c_str(),
      .folder = folder_text.c_str(),
      .low_bit = info.low_bit.c_str(),
      .kv_cache = info.kv_cache.c_str(),
      .prefill_device = info.prefill_device.c_str(),
      .decode_device = info.decode_device.c_str(),
      .device_reason = info.device_reason.c_str(),
      .instruction_set = info.instruction_set.c_str(),
      .parameters = info.parameters,
      .bits_per_weight = info.bits_per_weight,
      .layers = info.layers,
      .hidden_size = info.hidden_size,
      .vocabulary = info.vocabulary,
      .trained_context = info.trained_context,
      .context = info.context,
      .threads = info.threads,
      .weight_bytes = info.weight_bytes,
      .cache_bytes = info.cache_bytes,
      .scratch_bytes = info.scratch_bytes,
      .load_seconds = info.load_seconds,
      .temperature = info.sampling.temperature.value(),
      .top_k = info.sampling.top_k.value(),
      .top_p = info.sampling.top_p.value(),
      .min_p = info.sampling.min_p.value(),
      .repetition_penalty = info.sampling.repetition_penalty.value(),
      .stop_tokens = info.stop_tokens.data(),
      .stop_token_count = info.stop_tokens.size(),
      .vision_device = info.vision_device.c_str(),
      .vision_low_bit = info.vision_low_bit.c_str(),
      .image_tokens = info.image_tokens,
      .kl_divergence = info.kl_divergence.value_or(-1),
      .memory_budget = info.memory_budget,
      .cache_tokens = info.cache_tokens,
      .draft = info.draft.c_str(),
      .chat_temperature = info.chat_sampling.temperature.value_or(0),
      .chat_top_k = info.chat_sampling.top_k.value_or(0),
      .chat_top_p = info.chat_sampling.top_p.value_or(1),
      .chat_min_p = info.chat_sampling.min_p.value_or(0),
      .chat_repetition_penalty = info.chat_sampling.repetition_penalty.value_or(1),
      .chat_repetition_window = info.chat_sampling.repetition_window.value_or(0)};
}

}  // namespace nybble::c_api

using namespace nybble;
using namespace nybble::c_api;

nybble_status nybble_devices_list(nybble_devices** devices) {
  return produce(devices, [] {
    auto list = std::make_unique<OwnedDevices>();
    for (const DeviceInfo& device : list->found) {
      list->views.push_back({.struct_size = sizeof(nybble_device),
                             .name = device.name.c_str(),
                             .description = device.description.c_str(),
                             .driver = device.driver.c_str(),
                             .problem = device.problem.c_str(),
                             .usable = device.usable,
                             .for_testing = device.for_testing});
    }
    for (const nybble_device& view : list->views) list->pointers.push_back(&view);
    list->struct_size = sizeof(nybble_devices);
    list->items = list->pointers.data();
    list->count = list->pointers.size();
    return list.release();
  });
}

void nybble_devices_free(nybble_devices* devices) { delete static_cast<OwnedDevices*>(devices); }

nybble_status nybble_load_options_init(nybble_load_options* options, size_t size) {
  return guard([&] { kLoadOptions.initialize(options, size); });
}

nybble_status nybble_model_load(const char* source, const nybble_load_options* options,
                                nybble_model** model) {
  return produce(model, [&] {
    return new nybble_model{Model::load(string_of(source, "source"), load_options_of(options))};
  });
}

nybble_status nybble_model_reload(const nybble_model* model, const nybble_load_options* options,
                                  nybble_model** reloaded) {
  return produce(reloaded, [&] {
    return new nybble_model{required(model, "model").model.reload(load_options_of(options))};
  });
}

void nybble_model_free(nybble_model* model) { delete model; }

const nybble_info* nybble_model_info(const nybble_model* model) {
  return model ? &model->info : nullptr;
}

nybble_status nybble_model_activity(const nybble_model* model, int32_t* running_requests,
                                    int32_t* waiting_requests, int32_t* used_cache_tokens) {
  return guard([&] {
    const Activity now = required(model, "model").model.activity();
    if (running_requests) *running_requests = now.running_requests;
    if (waiting_requests) *waiting_requests = now.waiting_requests;
    if (used_cache_tokens) *used_cache_tokens = now.used_cache_tokens;
  });
}

nybble_status nybble_model_placement(const nybble_model* model, nybble_placement** placement) {
  return produce(placement, [&] {
    auto owned = std::make_unique<OwnedPlacement>();
    const Placement& found = owned->found = current_placement(required(model, "model").model);
    static_cast<nybble_placement&>(*owned) = {.struct_size = sizeof(nybble_placement),
                                              .prefill_device = found.prefill_device.c_str(),
                                              .decode_device = found.decode_device.c_str(),
                                              .reason = found.reason.c_str(),
                                              .settled = found.settled};
    return owned.release();
  });
}

void nybble_placement_free(nybble_placement* placement) {
  delete static_cast<OwnedPlacement*>(placement);
}

nybble_status nybble_model_save(const nybble_model* model, const char* folder) {
  return guard([&] { required(model, "model").model.save(path_of(folder, "folder")); });
}

nybble_status nybble_convert(const char* source, const char* folder,
                             const nybble_load_options* options, nybble_info** info) {
  if (info) *info = nullptr;
  return guard([&] {
    ModelInfo saved = Model::convert(string_of(source, "source"), path_of(folder, "folder"),
                                     load_options_of(options));
    if (info) *info = new OwnedInfo(std::move(saved));
  });
}

nybble_status nybble_inspect(const char* source, const nybble_load_options* options,
                             nybble_info** info) {
  return produce(info, [&] {
    return new OwnedInfo(Model::inspect(string_of(source, "source"), load_options_of(options)));
  });
}

void nybble_info_free(nybble_info* info) { delete static_cast<OwnedInfo*>(info); }
