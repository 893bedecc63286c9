#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "nybble/model.h"

namespace nybble::cli {

struct Reply {
  std::string text;
  std::vector<TokenId> tokens;
  std::vector<float> logprobs;
  std::vector<std::vector<TokenScore>> top_logprobs;  // empty unless asked for
  std::string reasoning;
  std::vector<ToolCallPiece> tool_calls;  // whole
  double first_token_seconds = 0;
  double last_token_seconds = 0;
  std::optional<Summary> summary;  // unset if Ctrl-C cut the reply short
  bool line_is_open = false;       // what was shown does not end in a newline

  // After the first token; unset if there was no second.
  std::optional<double> tokens_per_second() const;
};

// Runs the request, and gives `show` each piece as it comes: text, or ids if the model has no
// tokenizer. Reasoning goes to standard error. Under an InterruptGuard, Ctrl-C ends the reply.
Reply stream_reply(const Model& model, Request request,
                   const std::function<void(std::string_view)>& show);

// "image 1.20 s, first token 0.08 s (37 prompt tokens), then 92.1 tokens/s (64 tokens)": each
// counts from the end of the one before.
std::string describe_timings(const Reply& reply);

// Says on standard error if the reply ended because the context was full.
void note_full_context(const Model& model, const Request& request, const Reply& reply);

// Throws, naming the option, if the model called `name` takes no images.
void require_vision(std::string_view option, std::string_view name, const Model& model);

// Throws, naming the option, if a text on the command line is not UTF-8.
void require_utf8(std::string_view option, std::string_view text);

}  // namespace nybble::cli
