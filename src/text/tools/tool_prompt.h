#pragma once

#include <nlohmann/json_fwd.hpp>

#include "text/chat_template.h"

namespace nybble::text {

// ChatTemplate::render(). With "adapt_tools": true, tools, calls and results in OpenAI's form are
// first rewritten into the form that this template reads. A template with no known format of calls
// gets them as they are, as from transformers, and may leave them out; ReplyPlanner refuses a
// request for its calls.
MarkedText render_with_tools(const ChatTemplate& chat_template,
                             nlohmann::ordered_json conversation);

}  // namespace nybble::text
