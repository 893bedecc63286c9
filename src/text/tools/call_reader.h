#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "nybble/request.h"
#include "text/tools/call_format.h"
#include "text/tools/tool_list.h"

namespace nybble::text {

inline constexpr std::string_view kBlanks = " \t\r\n";

struct ReadCalls {
  bool undecided = false;            // more text could change the result
  std::vector<ToolCallPiece> calls;  // none if the text is no call of one of the tools
  std::size_t length = 0;            // of their text
};

// Reads the call, or the list of calls, that `text` starts with. `ended` says that no more comes.
ReadCalls read_calls(std::string_view text, bool ended, const CallFormat& format,
                     std::span<const Tool> tools);

}  // namespace nybble::text
