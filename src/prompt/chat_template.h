#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>

#include "tokenizer/marked_text.h"

namespace nybble::text {

class Tokenizer;

// Templates that come in a model's file and not in a folder.
struct EmbeddedTemplates {
  std::string origin;                          // the file, for messages
  std::map<std::string, std::string> sources;  // by name: "default", "tool_use"
  std::map<std::string, std::string> tokens;   // "bos_token" and the like, to their text
};

// A model's own Jinja chat template, with the special tokens that it may name. Copies are cheap.
class ChatTemplate {
 public:
  // Empty if the model has no template. `override_file`, unless empty, replaces the model's. A
  // template of the model's that cannot be read or parsed fails in render(), so that the model
  // still loads for raw text; a bad `override_file` fails here.
  static std::optional<ChatTemplate> load(const std::filesystem::path& folder,
                                          const std::filesystem::path& override_file = {});
  static std::optional<ChatTemplate> from(const EmbeddedTemplates& embedded,
                                          const std::filesystem::path& override_file = {});

  // `own` with the tokenizer's built-in template, if it has one, under the name "built_in". That is
  // also the default of a model with no template of its own.
  static std::optional<ChatTemplate> with_built_in(std::optional<ChatTemplate> own,
                                                   const Tokenizer& tokenizer);

  // `conversation` has "messages", and may have "tools", "add_generation_prompt" (true unless
  // given), "continue_final_message" and "chat_template" (a template's name); any other key becomes
  // a variable of the template. Safe from any number of threads.
  MarkedText render(const nlohmann::ordered_json& conversation) const;

  // For probing a template: the text, or an empty one if render() throws.
  std::string try_render(const nlohmann::ordered_json& conversation) const;

 private:
  struct State;

  explicit ChatTemplate(std::shared_ptr<const State> state);

  std::shared_ptr<const State> state_;
};

}  // namespace nybble::text
