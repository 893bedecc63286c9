#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>

#include "prompt/chat_template.h"
#include "prompt/tools/tool_habits.h"

namespace nybble::text {

// Renders one checked conversation, or several forms of it. With "adapt_tools": true, which
// "adapt_messages": true implies, tools, calls and results in OpenAI's form are first rewritten
// into the form that this template reads. ReplyPlanner refuses a request for calls in an unknown
// format.
class ToolPrompt {
 public:
  ToolPrompt(const ChatTemplate& chat_template, const nlohmann::ordered_json& conversation);

  MarkedText render(nlohmann::ordered_json conversation) const;

 private:
  const ChatTemplate& template_;
  std::optional<ToolHabits> habits_;  // unset if nothing is rewritten
};

}  // namespace nybble::text
