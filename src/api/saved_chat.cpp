#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "api/chat_file.h"
#include "api/chat_fit.h"
#include "api/fingerprint.h"
#include "api/image_state.h"
#include "api/model_state.h"
#include "base/error.h"
#include "base/json.h"
#include "text/conversation.h"

namespace nybble {
namespace {

// What any next message will find unchanged. A template may spell a reply anew once it is no longer
// the last, so this comes from trying two messages.
ChatPrompt lasting_prompt(const Model& model, nlohmann::ordered_json conversation,
                          const std::vector<Image>& images, std::optional<int> reply_tokens) {
  const std::string last_role = conversation.at("messages").back().at("role");
  const auto fit = [&] {
    return fit_parsed_chat(model, conversation, images, reply_tokens).prompt;
  };
  if (last_role != "assistant" && last_role != "system") return fit();
  conversation["messages"].push_back({{"role", "user"}, {"content", "a"}});
  ChatPrompt prompt = fit();
  conversation["messages"].back()["content"] = "\n1";
  const auto differs = std::ranges::mismatch(prompt.ids, fit().ids).in1;
  prompt.ids.erase(differs, prompt.ids.end());
  prompt.images.erase(prompt.images.begin() + std::ranges::count(prompt.ids, kImageToken),
                      prompt.images.end());
  return prompt;
}

// Its entry in the header, and its piece.
std::pair<nlohmann::json, std::string_view> stored_image(const Image& image) {
  const Image::State& state = Image::State::of(image);
  const char* kind = std::holds_alternative<Image::State::File>(state.content) ? "file" : "rgb";
  if (std::holds_alternative<media::Planes>(state.content)) {
    fail(ErrorKind::unsupported, "a chat cannot be saved with pixels that a processor prepared");
  }
  return {{{"kind", kind}, {"width", state.size.width}, {"height", state.size.height}},
          Image::State::bytes_of(state.content)};
}

Image restored_image(const nlohmann::json& entry, std::string_view piece) {
  const auto bytes = std::as_bytes(std::span(piece));
  return entry.at("kind") == "file" ? Image::from_bytes(bytes)
                                    : Image::from_rgb(entry.at("width"), entry.at("height"), bytes);
}

std::string describe_model(const ModelInfo& info) {
  return fmt::format("{} with {} parameters in {}", info.family, info.parameters, info.low_bit);
}

void check_same_model(const nlohmann::json& header, Model::State& state, const std::string& name) {
  if (header.at("fingerprint") != model_fingerprint(state)) {
    const std::string theirs = header.at("model");
    const std::string ours = describe_model(state.info);
    fail(ErrorKind::invalid_argument,
         "{} was saved from another model ({}; this one {}); load that model, with the same "
         "options for its weights",
         name, theirs, theirs == ours ? "has other weights" : "is " + ours);
  }
  if (const std::string type = header.at("kv_cache"); type != state.info.kv_cache) {
    fail(ErrorKind::invalid_argument,
         "{} was saved with the cache type {}, and this model has {}; load it with that kv-cache "
         "type",
         name, type, state.info.kv_cache);
  }
}

}  // namespace

void save_chat(const Model& model, const std::filesystem::path& file,
               const Conversation& conversation, std::optional<int> reply_tokens) {
  Model::State& state = Model::State::of(model);
  nlohmann::ordered_json parsed = parse_conversation(conversation.json);
  text::check_conversation(parsed);
  ChatPrompt prompt = lasting_prompt(model, std::move(parsed), conversation.images, reply_tokens);

  ChatFileWriter writer(file);
  nlohmann::json header = {{"model", describe_model(state.info)},
                           {"fingerprint", model_fingerprint(state)},
                           {"kv_cache", state.info.kv_cache},
                           {"has_cache", !prompt.ids.empty()},
                           {"images", nlohmann::json::array()}};
  for (const Image& image : conversation.images) {
    header["images"].push_back(stored_image(image).first);
  }
  writer.add(conversation.json);
  writer.add(header.dump());
  for (const Image& image : conversation.images) writer.add(stored_image(image).second);
  if (!prompt.ids.empty()) {
    Stream stream = state.submit(
        {.prompt = std::move(prompt.ids), .max_tokens = 0, .images = std::move(prompt.images)},
        {.dump_to = [&](std::string_view piece) { writer.add(piece); }}, nullptr);
    while (stream.next()) {
    }
  }
  writer.commit();
}

ResumedChat resume_chat(const Model& model, const std::filesystem::path& file) {
  Model::State& state = Model::State::of(model);
  ChatFileReader reader(file);
  ResumedChat chat;
  chat.json = reader.next();
  text::check_conversation(parse_conversation(chat.json));
  const nlohmann::json header = parse_json(reader.next(), file.string());
  try {
    check_same_model(header, state, file.string());
    for (const nlohmann::json& entry : header.at("images")) {
      chat.images.push_back(restored_image(entry, reader.next()));
    }
    if (!header.at("has_cache").get<bool>()) return chat;
  } catch (const nlohmann::json::exception&) {
    reader.fail_damaged("its header lacks a field");
  }
  chat.cached_tokens = state.engine->restore([&] { return reader.next(); }, file.string());
  return chat;
}

}  // namespace nybble
