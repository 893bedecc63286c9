#include "model_files/companion_files.h"

#include <algorithm>
#include <array>

namespace nybble {
namespace {

constexpr auto kSettings = std::to_array<std::string_view>(
    {"config.json", "generation_config.json", "tokenizer_config.json", "special_tokens_map.json",
     "added_tokens.json", "chat_template.jinja", "chat_template.json", "preprocessor_config.json",
     "processor_config.json", "nybble-vision.json", "modules.json", "sentence_bert_config.json",
     "config_sentence_transformers.json"});

constexpr auto kModuleFiles =
    std::to_array<std::string_view>({"config.json", "model.safetensors", "pytorch_model.bin"});

}  // namespace

bool is_settings_folder(std::string_view name) {
  const std::string_view kind =
      name.substr(std::min(name.find_first_not_of("0123456789"), name.size()));
  return name == kNamedTemplates || kind == "_Pooling" || kind == "_Dense";
}

bool is_settings_file(std::string_view name) {
  const std::size_t slash = name.find('/');
  if (slash == std::string_view::npos) return std::ranges::count(kSettings, name) > 0;
  const std::string_view folder = name.substr(0, slash);
  const std::string_view file = name.substr(slash + 1);
  if (folder == kNamedTemplates) return file.ends_with(".jinja");
  return is_settings_folder(folder) && std::ranges::count(kModuleFiles, file) > 0;
}

}  // namespace nybble
