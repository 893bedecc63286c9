#pragma once

#include <filesystem>

#include "nybble/conversation.h"

// Where `chat` may save. It replaces a saved chat only with a conversation that has all of its
// messages.
namespace nybble::cli {

// Throws, with what to do instead, if `file` holds anything that `conversation` lacks.
void require_no_other_chat(const std::filesystem::path& file, const Conversation& conversation);

// Returns `file` if saving there loses no messages. Otherwise, as after /clear or when another chat
// has saved there, returns the first free name such as trip-2.chat beside `named`, the file that
// the user gave.
std::filesystem::path place_for_chat(const std::filesystem::path& file,
                                     const std::filesystem::path& named,
                                     const Conversation& conversation);

}  // namespace nybble::cli
