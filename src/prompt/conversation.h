#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>

#include "jinja/value.h"

namespace nybble::text {

// Checks a conversation's shape; errors name the field.
void check_conversation(const nlohmann::ordered_json& conversation);

// {"type": "text", "text": a string}, in a message's list of parts.
bool is_text_part(const nlohmann::ordered_json& part);
nlohmann::ordered_json text_part(const nlohmann::ordered_json& text);

// If `content` is a list of parts that are all text, makes it one string with a line for each.
void join_text_parts(nlohmann::ordered_json& content);

// Whether the object has `key`, and its value is neither null nor an empty list or object.
bool has_items(const nlohmann::ordered_json& object, const char* key);

bool has_tools(const nlohmann::ordered_json& conversation);

// What "chat_template" asks for.
std::optional<std::string> template_name(const nlohmann::ordered_json& conversation);

// The variables that transformers would give a template for a checked conversation. Every string
// is quoted, but for a role that is one plain word: templates build markers from those.
jinja::Entries conversation_variables(const nlohmann::ordered_json& conversation);

}  // namespace nybble::text
