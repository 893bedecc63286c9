#pragma once

#include <array>
#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <set>

// Ways to give a conversation a shape that more chat templates take. None loses any text, and all
// keep the order of the text and the images.
namespace nybble::text {

enum class Rewrite : std::uint8_t {
  join_text_parts,       // a list of parts that are all text becomes a string
  join_first_systems,    // "developer" becomes "system", and those at the start become one
  fold_later_systems,    // such a message becomes a part of the user's turn at its place
  join_repeated_roles,   // two messages of the user, or of the assistant, become one
  alternate_roles,       // a filler goes where the user's or the assistant's turn is missing
  fold_first_system,     // it becomes the start of the user's first message
  calls_as_text,         // the assistant's tool_calls go into its content, as JSON
  results_from_the_user  // a tool's result becomes a message of the user
};

// The mildest first.
inline constexpr std::array kRewrites = {
    Rewrite::join_text_parts,     Rewrite::join_first_systems,   Rewrite::fold_later_systems,
    Rewrite::join_repeated_roles, Rewrite::alternate_roles,      Rewrite::fold_first_system,
    Rewrite::calls_as_text,       Rewrite::results_from_the_user};

using Rewrites = std::set<Rewrite>;

// `messages` are those of a checked conversation.
nlohmann::ordered_json rewrite_messages(nlohmann::ordered_json messages, const Rewrites& rewrites);

}  // namespace nybble::text
