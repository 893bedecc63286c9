#pragma once

#include <optional>
#include <span>
#include <string>

#include "prompt/tools/call_cursor.h"
#include "prompt/tools/call_format.h"

// The arguments of a call in a tagged format. Such formats escape nothing, so a tag may be a part
// of a value. Both functions start after the tool's name, take the call's end too, and give a JSON
// object, or nothing if the call is malformed.
namespace nybble::text {

// For a call that the reply's grammar has shaped: see CallFormat::value_ends().
std::optional<std::string> read_shaped_arguments(CallCursor& cursor, const CallFormat& format,
                                                 const Tool& tool);

// For a call that the model wrote freely, and in which a closing tag may also be missing. Where it
// ends may be known only at the next call of one of the `tools`, or at the end of the reply.
std::optional<std::string> read_free_arguments(CallCursor& cursor, const CallFormat& format,
                                               const Tool& tool, std::span<const Tool> tools);

}  // namespace nybble::text
