#pragma once

#include <optional>
#include <string_view>

#include "server/routes/call.h"
#include "server/routes/refusal.h"

// What the two APIs say alike about a reply.
namespace nybble::server {

inline constexpr int kMaxTopLogprobs = 20;

// Length, sampling, stops and Nybble's own fields, under any of their usual names. OpenAI has them
// in the body and Ollama in its "options"; clients mix the two up, so both places are read.
// `defaults` are the server's own. Defined in option_fields.cpp.
Request read_reply_options(const Fields& body, const Offer& offer, const Sampling& defaults);

// "logprobs" and "top_logprobs", as chats have them.
void read_logprob_options(const Fields& body, Request& request);

// Throws a Refusal that names `field` if the prompt is empty or does not fit.
void check_prompt(const Request& request, const Offer& offer, const std::string& field);

// The Refusal of a prompt that does not fit, with the code on which clients cut their history.
Refusal too_long(const std::string& message, const std::string& field);

// The text of the field "prompt". Throws too_long() if it is far beyond the context.
std::vector<TokenId> encode_prompt(const Model& model, std::string_view text, bool add_special);

// Base64 of an image file. `name` is the field of `owner` that holds it.
Image read_image(std::string_view base64, const Offer& offer, const Fields& owner,
                 std::string_view name);

// The list of {"token", "logprob", "bytes", "top_logprobs"}.
Json logprobs_json(const Piece& piece, const Tokenizer& tokenizer);

// JSON has no infinity, so OpenAI writes -9999 for it.
float finite_logprob(float logprob);

// The field "nybble" of a reply's end: where it ran, and how fast.
Json summary_json(const Summary& summary, int dropped_messages);

std::string random_letters(int count);

inline std::string new_call_id() { return "call_" + random_letters(24); }

}  // namespace nybble::server
