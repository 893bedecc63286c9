#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

// The rules for every name that becomes part of a path or an address.
namespace nybble::hub {

struct ModelId {
  std::string repository;  // owner/name, or name
  std::string revision;    // a branch, tag or commit
  std::string variant;     // which GGUF file: a type such as Q4_K_M, or a name; may be empty
};

std::optional<ModelId> parse_model_id(std::string_view text);

bool is_hex(std::string_view text, std::size_t length);  // in lower case
inline bool is_commit(std::string_view text) { return is_hex(text, 40); }

// Percent-encodes all but the unreserved characters and those in `keep`.
std::string escape_for_url(std::string_view text, std::string_view keep = "");

// Without white space at either end.
std::string trimmed(std::string text);

// A server's text, cut short and with no control characters, for a message.
std::string printable(std::string_view text);

}  // namespace nybble::hub
