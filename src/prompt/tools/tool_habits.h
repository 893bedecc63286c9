#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>

#include "prompt/chat_template.h"
#include "prompt/tools/call_format.h"

namespace nybble::text {

// How a chat template takes tools, calls and results, found by trying it.
struct ToolHabits {
  // Where the template expects the list of tools. `fails` means that it raises an error on tools,
  // which is then passed on to the user.
  enum class Place : std::uint8_t { tools, xml_tools, system_list, system_text, ignored, fails };
  // Where it reads an earlier call: from tool_calls, with the arguments as an object or a string;
  // from the content, with the name as `metadata`; or from the content alone.
  enum class Calls : std::uint8_t { objects, strings, metadata, content };

  static ToolHabits of(const ChatTemplate& chat_template);

  // Moves the conversation's "tools" to `place`.
  void put_tools(nlohmann::ordered_json& conversation) const;

  Place place = Place::tools;
  Calls calls = Calls::objects;
  std::optional<CallFormat> format;  // unset if it shows no tools, or in none that is known
  std::string result_role = "tool";
  bool short_ids = false;  // of nine letters or digits
  bool one_call = false;   // in a message
};

}  // namespace nybble::text
