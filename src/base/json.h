#pragma once

#include <cstddef>
#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace nybble {

inline constexpr int kMaxJsonDepth = 128;

// Checked before anything is built: some megabytes of text can be gigabytes, or minutes, of values.
struct JsonLimits {
  std::size_t depth = kMaxJsonDepth;  // copying and printing a value recurse
  std::size_t values = 2'000'000;
  std::size_t keys = values;  // in one object
};

// Errors name `source`, the line and the cause. Python's bare NaN and Infinity read as strings:
// harmless in a key that nobody reads, and refused by name where a number is wanted.
nlohmann::json parse_json(std::string_view text, std::string_view source);

// Keeps the keys' order, at a linear cost per look-up and so a square one for an object: not for
// vocabularies.
nlohmann::ordered_json parse_ordered_json(std::string_view text, std::string_view source,
                                          const JsonLimits& limits = {.keys = 32'768});

// For text that something else will parse.
void check_json_limits(std::string_view text, std::string_view source, const JsonLimits& limits);

// Throws as parse_json() does if the text is no JSON. It builds nothing, so any count of values may
// pass.
void check_json_syntax(std::string_view text, std::string_view source);

// parse_json() of read_text_file().
nlohmann::json read_json_file(const std::filesystem::path& path);

}  // namespace nybble
