#pragma once

#include <cstddef>
#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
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

inline constexpr JsonLimits kOrderedJsonLimits{.keys = 32'768};

// Keeps the keys' order, at a linear cost per look-up and so a square one for an object: not for
// vocabularies. Half a character, which a program leaves when it cuts a text in the middle of an
// emoji, reads as U+FFFD.
nlohmann::ordered_json parse_ordered_json(std::string_view text, std::string_view source,
                                          const JsonLimits& limits = kOrderedJsonLimits);

// The same, but an integer beyond 64 bits is not rounded. It is held as a binary value, which only
// the next two functions understand.
nlohmann::ordered_json parse_exact_json(std::string_view text, std::string_view source,
                                        const JsonLimits& limits = kOrderedJsonLimits);

// The sign and digits of such an integer. Unset for any other value.
std::optional<std::string> long_integer_digits(const nlohmann::ordered_json& value);

// One line. Bytes that are not UTF-8, such as half a character in a token, become U+FFFD.
std::string dump_json(const nlohmann::ordered_json& value);

// For text that something else will parse.
void check_json_limits(std::string_view text, std::string_view source, const JsonLimits& limits);

// Throws as parse_json() does if the text is no JSON. It builds nothing, so any count of values may
// pass.
void check_json_syntax(std::string_view text, std::string_view source);

// parse_json() of read_text_file().
nlohmann::json read_json_file(const std::filesystem::path& path);

}  // namespace nybble
