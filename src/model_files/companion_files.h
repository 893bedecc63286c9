#pragma once

#include <string_view>

// The small files that go with a model's weights: a download fetches them, and a conversion copies
// them. Names are relative to the model's folder, with forward slashes.
namespace nybble {

inline constexpr std::string_view kNamedTemplates = "additional_chat_templates";  // a folder

// Settings, templates and sentence-transformers' modules; not vocabularies.
bool is_settings_file(std::string_view name);

// Whether such files may lie in a folder of this name.
bool is_settings_folder(std::string_view name);

}  // namespace nybble
