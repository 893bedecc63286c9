#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "base/json.h"

namespace nybble::cli {

using Json = nlohmann::ordered_json;

template <typename Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

inline Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

// A path need not be UTF-8; its stray bytes become U+FFFD.
inline std::string json_line(const Json& value) { return dump_json(value) + "\n"; }

}  // namespace nybble::cli
