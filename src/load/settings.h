#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "devices/devices.h"
#include "load/memory_fit.h"
#include "options/reporter.h"
#include "rounding/weight_settings.h"

namespace nybble {

// What is read besides the model's own files. Each is empty unless the user named it.
struct Source {
  std::filesystem::path adapter;  // a path or a Hugging Face id
  std::filesystem::path mmproj;
  std::filesystem::path chat_template;
  std::string draft;
  bool draft_is_copy = false;
};

// LoadOptions, checked and parsed. Each stage of a load hands on only the parts that are needed.
struct LoadSettings {
  Source source;
  WeightSettings weights;
  int image_tokens = 0;
  WantedCapacity capacity;
  DeviceRequest devices;
  std::string vision_device;
  Reporter reporter;

  // The name of a given option that needs a decoder, and of one that needs a vision tower. They are
  // refused once the model turns out to lack that.
  std::string_view decoder_option;
  std::string_view vision_option;
};

// Throws for options that no model can take. It opens no model, so this precedes any download.
LoadSettings resolve_options(const LoadOptions& options);

}  // namespace nybble
