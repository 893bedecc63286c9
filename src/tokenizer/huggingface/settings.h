#pragma once

#include <cstdint>
#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

// Reading a folder's small files, and typed look-ups whose errors name the key. An absent key and
// `null` are the same.
namespace nybble::text::huggingface {

using Json = nlohmann::json;

// Throws if a clone without Git LFS left a pointer in the file's place.
void check_not_pointer(std::string_view bytes, const std::filesystem::path& path);

// read_text_file() with that check.
std::string read_model_text(const std::filesystem::path& path);

// An empty object if the file is absent.
Json read_optional_object(const std::filesystem::path& path);

const Json& member(const Json& object, std::string_view key);
const Json& list_member(const Json& object, std::string_view key);  // null iterates as empty
const std::string& string_member(const Json& object, std::string_view key);
std::string string_member(const Json& object, std::string_view key, std::string_view absent);
bool flag_member(const Json& object, std::string_view key, bool absent);

// A whole number from 0 to kMaxTokenId.
std::int32_t small_count(const Json& value, std::string_view what);

}  // namespace nybble::text::huggingface
