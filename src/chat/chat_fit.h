#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <vector>

#include "nybble/conversation.h"

namespace nybble {

// fit_chat() for a conversation that is parsed already.
FittedChat fit_parsed_chat(const Model& model, nlohmann::ordered_json conversation,
                           std::vector<Image> images, std::optional<int> reply_tokens);

}  // namespace nybble
