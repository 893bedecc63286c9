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

bool has_tools(const nlohmann::ordered_json& conversation);

// What "chat_template" asks for.
std::optional<std::string> template_name(const nlohmann::ordered_json& conversation);

// The variables that transformers would give a template for a checked conversation. Every string
// is quoted, but for a role that is one plain word: templates build markers from those.
jinja::Entries conversation_variables(const nlohmann::ordered_json& conversation);

}  // namespace nybble::text
