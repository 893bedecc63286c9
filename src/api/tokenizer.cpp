#include "nybble/tokenizer.h"

#include <nlohmann/json.hpp>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/text_file.h"
#include "checkpoint/gguf/files.h"
#include "load/gguf_text.h"
#include "load/locate.h"
#include "load/optional_tokenizer.h"
#include "vision/vision_source.h"

namespace nybble {
namespace {

using nlohmann::ordered_json;

Tokenizer::State read_state(const std::filesystem::path& folder,
                            const std::filesystem::path& template_file) {
  const std::filesystem::path path = find_gguf_vocabulary(folder);
  if (path.empty()) {
    return {.folder = folder,
            .vocabulary = text::Tokenizer::load(folder),
            .chat_template = text::ChatTemplate::load(folder, template_file)};
  }
  const gguf::File file = gguf::open_metadata(path);
  // In a saved model, a template that the user named lies beside the vocabulary.
  const std::filesystem::path saved = folder / "chat_template.jinja";
  std::error_code error;
  const bool replaced = template_file.empty() && std::filesystem::exists(saved, error);
  const text::Tokenizer vocabulary = read_gguf_tokenizer(file);
  text::EmbeddedTemplates templates = read_gguf_templates(file);
  if (std::string& own = templates.sources["default"];
      own.empty() && vocabulary.built_in_template().empty()) {
    own = gguf_family_template(file, vocabulary);
  }
  return {.folder = folder,
          .vocabulary = vocabulary,
          .chat_template = text::ChatTemplate::from(templates, replaced ? saved : template_file)};
}

}  // namespace

ordered_json parse_conversation(std::string_view text) {
  try {
    return parse_exact_json(text, "the conversation");
  } catch (const Error& error) {
    throw Error(ErrorKind::invalid_argument, error.what());
  }
}

ChatPrompt Tokenizer::State::chat(ordered_json conversation) const {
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

std::shared_ptr<const Tokenizer::State> Tokenizer::State::load(
    const std::filesystem::path& folder, const std::filesystem::path& template_file) {
  State state = read_state(folder, template_file);
  state.chat_template = text::ChatTemplate::with_built_in(state.chat_template, state.vocabulary);
  return std::make_shared<const State>(std::move(state));
}

std::shared_ptr<const Tokenizer::State> with_llava_format(
    std::shared_ptr<const Tokenizer::State> state) {
  if (state->chat_template) return state;
  auto formatted = std::make_shared<Tokenizer::State>(*state);
  formatted->chat_template = llava_template();
  formatted->habits = {.leaves_first_token = true};
  return formatted;
}

OptionalTokenizer OptionalTokenizer::load(const std::filesystem::path& folder,
                                          const std::filesystem::path& template_file) {
  try {
    if (folder.empty()) fail(ErrorKind::not_found, "a model made from tensors has no tokenizer");
    const auto state = Tokenizer::State::load(folder, template_file);
    return {.state = state, .tokenizer = Tokenizer(state)};
  } catch (const Error& error) {
    const bool absent =
        error.kind() == ErrorKind::not_found || error.kind() == ErrorKind::unsupported;
    if (!absent || !template_file.empty()) throw;
    return {.absence_kind = error.kind(),
            .absence = fmt::format("{} (without a tokenizer, the model takes and gives token ids "
                                   "only)",
                                   error.what())};
  }
}

Tokenizer::Tokenizer(std::shared_ptr<const State> state) : state_(std::move(state)) {}

Tokenizer Tokenizer::load(const std::string& model, const LoadOptions& options) {
  const std::filesystem::path place = locate_model(model, Needs::settings, options);
  const auto state = State::load(place, options.chat_template);
  return Tokenizer(!state->chat_template && is_original_llava(place) ? with_llava_format(state)
                                                                     : state);
}

std::vector<TokenId> Tokenizer::encode(std::string_view text, bool add_special) const {
  return state_->vocabulary.encode(text, add_special);
}

std::string Tokenizer::decode(std::span<const TokenId> ids, bool skip_special) const {
  return state_->vocabulary.decode(ids, skip_special);
}

std::string Tokenizer::token_bytes(TokenId id) const { return state_->vocabulary.token_bytes(id); }

bool Tokenizer::has_chat_template() const { return state_->chat_template.has_value(); }

ChatPrompt Tokenizer::chat(std::span<const Message> messages) const {
  std::vector<Image> images;
  ordered_json conversation = {{"adapt_messages", true}};
  ordered_json& list = conversation["messages"] = ordered_json::array();
  for (const Message& message : messages) {
    for (const std::string* field : {&message.role, &message.content}) {
      if (const std::size_t at = find_invalid_utf8(*field); at != std::string_view::npos) {
        fail(ErrorKind::invalid_argument, "message {} is not valid UTF-8 at byte {}",
             list.size() + 1, at);
      }
    }
    ordered_json& item = list.emplace_back();
    item["role"] = message.role;
    if (message.images.empty()) {
      item["content"] = message.content;
      continue;
    }
    ordered_json& parts = item["content"];
    for (const Image& image : message.images) {
      parts.push_back({{"type", "image"}});
      images.push_back(image);
    }
    parts.push_back({{"type", "text"}, {"text", message.content}});
  }
  ChatPrompt prompt = state_->chat(std::move(conversation));
  prompt.images = std::move(images);
  return prompt;
}

ChatPrompt Tokenizer::chat_json(std::string_view conversation) const {
  return state_->chat(parse_conversation(conversation));
}

}  // namespace nybble
