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
// With the text alone of a message that has images.
Json text_messages(Json messages);
std::string chat_json(const Json& messages);
std::string info_json(const ModelInfo& info);
std::string ids_json(const std::vector<TokenId>& ids);
std::string chat_prompt_json(const ChatPrompt& prompt);
std::string perplexity_json(const ModelInfo& info, int window, const Perplexity& result);

}  // namespace nybble::cli
