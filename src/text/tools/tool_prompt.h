#pragma once

#include <nlohmann/json_fwd.hpp>

#include "text/chat_template.h"

namespace nybble::text {

// ChatTemplate::render(), of tools, calls and results in OpenAI's form: they are rewritten into the
// form that this template reads. Throws if it would leave them out.
MarkedText render_with_tools(const ChatTemplate& chat_template,
                             nlohmann::ordered_json conversation);

}  // namespace nybble::text
