#pragma once

#include <string>
#include <utility>
#include <vector>

#include "nybble/model.h"

namespace nybble::testing {

inline constexpr ErrorKind kInvalid = ErrorKind::invalid_argument;

struct Output {
  std::vector<TokenId> tokens;
  std::vector<float> logits;  // position by position
  std::string text;
};

inline Output run(const Model& model, Request request) {
  Output output;
  Stream stream = model.submit(std::move(request));
  while (const std::optional<Event> event = stream.next()) {
    if (event->kind == Event::Kind::token) output.tokens.push_back(event->token);
    output.logits.insert(output.logits.end(), event->logits.begin(), event->logits.end());
    output.text += event->text;
  }
  return output;
}

// Greedy, past any stop token, with the logits of every position.
inline Output run_greedy(const Model& model, std::vector<TokenId> prompt = {3, 1, 4, 1, 5, 9, 2, 6},
                         int new_tokens = 8) {
  return run(model, {.prompt = std::move(prompt),
                     .max_tokens = new_tokens,
                     .sampling = {.temperature = 0.0F, .repetition_penalty = 1.0F},
                     .ignore_eos = true,
                     .logits_from = 0});
}

}  // namespace nybble::testing
