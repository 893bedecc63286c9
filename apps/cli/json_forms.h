#pragma once

#include <string>

#include "console/json_value.h"
#include "nybble/measure.h"
#include "nybble/model.h"
#include "reply.h"

// What --json prints: one line each, with its end.
namespace nybble::cli {

std::string run_json(const ModelInfo& info, const std::vector<TokenId>& prompt, const Reply& reply);
Json message_json(std::string_view role, const std::string& text, std::size_t images = 0);
Json tool_call_json(const ToolCallPiece& call);
std::string info_json(const ModelInfo& info);
std::string perplexity_json(const ModelInfo& info, int window, const Perplexity& result);

}  // namespace nybble::cli
