#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "nybble/request.h"
#include "prompt/tools/call_format.h"

namespace nybble::text {

struct Tool;

// Which parts of a reply a grammar constrains.
enum class Shaped : std::uint8_t {
  nothing,
  begun_calls,  // the text is free, up to a marker that begins a call
  whole_answer  // it is calls, or JSON that fits a schema
};

// Where in a reply some text stands.
struct CallContext {
  bool ended = false;        // no more comes
  bool at_boundary = false;  // of the answer, only calls and white space came before
  Shaped shaped = Shaped::nothing;
};

struct ReadCalls {
  bool undecided = false;            // more text could change the result
  std::vector<ToolCallPiece> calls;  // none if the text is no call of one of the tools
  std::size_t length = 0;            // of their text
};

// Reads the call, or the list of calls, that `text` starts with. A call without its opening marker
// counts if it has another of the format's markers, or if the answer has nothing but calls. A call
// of a strict tool counts only if it fits the tool's schema.
ReadCalls read_calls(std::string_view text, const CallContext& context, const CallFormat& format,
                     std::span<const Tool> tools);

}  // namespace nybble::text
