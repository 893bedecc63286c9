#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "nybble/error.h"
#include "nybble/tokenizer.h"
#include "prompt/chat_images.h"
#include "prompt/chat_template.h"
#include "tokenizer/tokenizer.h"

namespace nybble {

nlohmann::ordered_json parse_conversation(std::string_view text);

// What the public Tokenizer holds: a vocabulary, and the chat template that goes with it.
struct Tokenizer::State {
  // Throws if there is no chat template.
  ChatPrompt chat(nlohmann::ordered_json conversation) const;

  // For prompts: see text::Tokenizer::within().
  State within(int context) const;

  std::filesystem::path folder;
  text::Tokenizer vocabulary;
  std::optional<text::ChatTemplate> chat_template;
  TemplateHabits habits =
      chat_template ? TemplateHabits::of(*chat_template, vocabulary) : TemplateHabits();
};

// Gives a tokenizer without a chat template the original LLaVA's.
std::shared_ptr<const Tokenizer::State> with_llava_format(
    std::shared_ptr<const Tokenizer::State> state);

// A model's tokenizer, or why it has none. Without one, a model still runs token ids.
struct OptionalTokenizer {
  static OptionalTokenizer of(const std::shared_ptr<const Tokenizer::State>& state) {
    return {.state = state, .tokenizer = Tokenizer(state)};
  }

  const Tokenizer::State& require() const { return state ? *state : throw absence; }
  const text::Tokenizer* vocabulary() const { return state ? &state->vocabulary : nullptr; }

  std::shared_ptr<const Tokenizer::State> state;  // null if there is none
  std::optional<Tokenizer> tokenizer;             // of `state`
  Error absence{ErrorKind::not_found, ""};
};

}  // namespace nybble
