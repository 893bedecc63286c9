#include "prompt/tokenizer_state.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/json.h"

namespace nybble {

Tokenizer::Tokenizer(std::shared_ptr<const State> state) : state_(std::move(state)) {}

nlohmann::ordered_json parse_conversation(std::string_view text) {
  try {
    return parse_exact_json(text, "the conversation");
  } catch (const Error& error) {
    throw Error(ErrorKind::invalid_argument, error.what());
  }
}

ChatPrompt Tokenizer::State::chat(nlohmann::ordered_json conversation) const {
  if (!chat_template) {
    fail(ErrorKind::unsupported,
         "{} has no chat template; give the model raw text, or name a template file",
         folder.string());
  }
  return render_chat(*chat_template, habits, vocabulary, std::move(conversation));
}

Tokenizer::State Tokenizer::State::within(int context) const {
  State limited = *this;
  limited.vocabulary = vocabulary.within(context);
  return limited;
}

std::shared_ptr<const Tokenizer::State> with_llava_format(
    std::shared_ptr<const Tokenizer::State> state) {
  if (state->chat_template) return state;
  auto formatted = std::make_shared<Tokenizer::State>(*state);
  formatted->chat_template = llava_template();
  formatted->habits = {.leaves_first_token = true};
  return formatted;
}

}  // namespace nybble
