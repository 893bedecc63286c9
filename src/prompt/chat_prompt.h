#pragma once

#include <nlohmann/json_fwd.hpp>

#include "prompt/chat_template.h"

namespace nybble::text {

// The prompt for a conversation, as its "adapt_messages" asks:
//   true    Messages that the template would refuse or drop are first merged or folded. Throws if
//           some message, call, tool or document would still not reach the model.
//   absent  Nothing is merged. Throws if the template drops any of those.
//   false   What the template makes of them, as in transformers.
MarkedText render_prompt(const ChatTemplate& chat_template, nlohmann::ordered_json conversation);

}  // namespace nybble::text
