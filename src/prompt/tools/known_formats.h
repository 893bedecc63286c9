#pragma once

#include <optional>
#include <string_view>

#include "prompt/tools/call_format.h"

namespace nybble::text {

// The parts of the conversations that a template is tried with.
inline constexpr const char* kTrialCall = "trial_call";
inline constexpr const char* kTrialArguments = R"({"trial_key": "text", "list": ["x", 1]})";
inline constexpr const char* kTrialResult = "trial_result";
inline constexpr const char* kTrialAnswer = "trial_answer";

inline bool mentions(std::string_view text, std::string_view word) {
  return text.find(word) != std::string_view::npos;
}

// The format in which a template has its model call tools. `called` is its prompt with a tool, the
// trial's call and its result; `answered` has the trial's answer instead of the last two. If the
// template prints the call, a format counts only if it reads that call back.
std::optional<CallFormat> find_call_format(std::string_view called, std::string_view answered);

}  // namespace nybble::text
