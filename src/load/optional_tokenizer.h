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

struct Tokenizer::State {
  static std::shared_ptr<const State> load(const std::filesystem::path& folder,
                                           const std::filesystem::path& template_file);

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

// Itself, if it has a chat template.
std::shared_ptr<const Tokenizer::State> with_llava_format(
    std::shared_ptr<const Tokenizer::State> state);

// A model's tokenizer, or why it has none. Without one, a model still runs token ids.
struct OptionalTokenizer {
  // Throws if the tokenizer is damaged, or is missing though `template_file` needs it.
  static OptionalTokenizer load(const std::filesystem::path& folder,
                                const std::filesystem::path& template_file);

  std::shared_ptr<const Tokenizer::State> state;  // null if there is none
  std::optional<Tokenizer> tokenizer;             // of `state`
  ErrorKind absence_kind = ErrorKind::not_found;
  std::string absence;
};

}  // namespace nybble
