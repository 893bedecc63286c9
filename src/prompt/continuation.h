#pragma once

#include <functional>
#include <nlohmann/json_fwd.hpp>

#include "tokenizer/marked_text.h"

namespace nybble::text {

// Whether a checked conversation has "continue_final_message".
bool continues_final_message(const nlohmann::ordered_json& conversation);

// What `render` makes of the conversation, cut off where its last message's text ends, so that the
// model writes the rest of that message.
MarkedText render_continued(nlohmann::ordered_json conversation,
                            const std::function<MarkedText(const nlohmann::ordered_json&)>& render);

}  // namespace nybble::text
