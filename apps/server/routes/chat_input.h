#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "server/routes/call.h"

namespace nybble::server {

// How to treat a chat that ends with the assistant's text, if the request does not say.
enum class LastReply : std::uint8_t { ends, continues };

// Reads a chat in OpenAI's or Ollama's form, and makes its prompt. The two forms do not conflict,
// so one reader takes both.
class ChatInput {
 public:
  // `request` gets the prompt, the images and the tools. Both must outlive this.
  ChatInput(const Call& call, Request& request);

  // All that a chat's route takes: the messages, tools, thinking and the template's variables.
  void read(const Fields& body, LastReply usual);

  // "system", which comes before the messages.
  void read_system(const Fields& body);

  void add_message(std::string_view role, std::string text, std::vector<Image> images);

  // "think", "reasoning_effort" and other servers' names for them.
  void read_thinking(const Fields& body);

  // Gives the count of messages that were dropped. `field` is named in errors.
  int render(bool drop_old_turns, const std::string& field);

 private:
  void read_message(const Fields& message);
  Json read_content(const Fields& message);
  Json read_tool_calls(const Fields& message);
  void match_tool_result(const Fields& message, Json& result) const;
  void read_tools(const Fields& body);
  void read_variables(const Fields& body);
  void read_continuation(const std::vector<Fields>& messages, LastReply usual);
  void switch_thinking(const Fields& owner, std::string_view name);
  void skip_thinking(ChatPrompt& prompt) const;

  const Offer& offer_;
  Request& request_;
  Json messages_ = Json::array();
  Json variables_ = Json::object();
  std::vector<Image> images_;
  std::map<std::string, std::string> called_;  // the functions' names, by their calls' ids
};

// Ollama's "images": a list of files in base64.
std::vector<Image> read_image_list(const Fields& owner, const Offer& offer);

}  // namespace nybble::server
