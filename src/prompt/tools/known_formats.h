#pragma once

#include <optional>
#include <string_view>

#include "prompt/tools/call_format.h"

namespace nybble::text {

// A template is probed with trial conversations, which are made of these parts.
inline constexpr const char* kTrialCall = "trial_call";
inline constexpr const char* kTrialArguments = R"({"trial_key": "text", "list": ["x", 1]})";
inline constexpr const char* kTrialResult = "trial_result";
inline constexpr const char* kTrialAnswer = "trial_answer";

inline bool mentions(std::string_view text, std::string_view word) {
  return text.find(word) != std::string_view::npos;
}

// Finds the format of a template's tool calls. `called` is the prompt that it renders for a tool,
// the trial call and its result. `answered` has the trial answer in place of the last two. If the
// template prints the call, only a format that can parse it back is accepted.
std::optional<CallFormat> find_call_format(std::string_view called, std::string_view answered);

}  // namespace nybble::text
