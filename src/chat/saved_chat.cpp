#include <algorithm>
#include <memory>
#include <mutex>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/cancellable.h"
#include "base/error.h"
#include "base/json.h"
#include "chat/chat_file.h"
#include "chat/fingerprint.h"
#include "load/model_state.h"
#include "nybble/conversation.h"
#include "prompt/chat_images.h"
#include "prompt/conversation.h"
#include "vision/image_state.h"

namespace nybble {
namespace {

// What any next message will find unchanged. A template may spell a reply anew once it is no longer
// the last, so this comes from trying two messages.
ChatPrompt lasting_prompt(const Model& model, nlohmann::ordered_json conversation,
                          const std::vector<Image>& images, std::optional<int> reply_tokens) {
  const std::string last_role = conversation.at("messages").back().at("role");
  const auto fit = [&] {
    return fit_chat(model, {dump_json(conversation), images}, reply_tokens).prompt;
  };
  const bool continues =
      conversation.value("continue_final_message", nlohmann::ordered_json()) == true;
  if (continues || (last_role != "assistant" && last_role != "system")) return fit();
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

void check_image_count(const nlohmann::ordered_json& conversation,
                       const std::vector<Image>& images) {
  int parts = 0;
  for (const auto& message : conversation.at("messages")) parts += count_image_parts(message);
  if (parts == std::ssize(images)) return;
  fail(ErrorKind::invalid_argument, "a chat cannot be saved with {} image parts, but {} images",
       parts, images.size());
}

bool can_see(const Model::State& state, const Conversation& conversation) {
  return conversation.images.empty() || state.vision != nullptr;
}

// Computes what the cache lacks of the prompt, and adds all of it to the file.
void write_cache(Model::State& state, Request request, ChatFileWriter& writer,
                 const std::stop_token& stop) {
  // The engine's thread writes, and may still be doing so when this one gives up.
  struct Access {
    std::mutex mutex;
    bool is_open = true;
  };
  const auto access = std::make_shared<Access>();
  const auto write = [access, &writer, stop](std::string_view piece) {
    end_if_stopped(stop);
    const std::scoped_lock lock(access->mutex);
    if (access->is_open) writer.add(piece);
  };
  try {
    Stream stream = state.submit(std::move(request), {.dump_to = write}, nullptr);
    while (!stream.wait(kCancelLatency.count()) || stream.next()) end_if_stopped(stop);
  } catch (...) {
    const std::scoped_lock lock(access->mutex);
    access->is_open = false;
    throw;
  }
}

// All that comes before the cache.
struct StoredChat {
  Conversation conversation;
  bool has_cache = false;
  std::string model;
  std::string fingerprint;
  std::string kv_cache;
};

StoredChat read_stored_chat(ChatFileReader& reader, const std::filesystem::path& file) try {
  Conversation conversation{.json = std::string(reader.next())};
  text::check_conversation(parse_conversation(conversation.json));
  const nlohmann::json header = parse_json(reader.next(), file.string());
  for (const nlohmann::json& entry : header.at("images")) {
    conversation.images.push_back(restored_image(entry, reader.next()));
  }
  return {.conversation = std::move(conversation),
          .has_cache = header.at("has_cache"),
          .model = header.at("model"),
          .fingerprint = header.at("fingerprint"),
          .kv_cache = header.at("kv_cache")};
} catch (const nlohmann::json::exception&) {
  reader.fail_damaged("its header lacks a field");
}

// Empty if this model computes the same cache.
std::string why_cache_differs(const StoredChat& stored, Model::State& state,
                              const std::stop_token& stop) {
  if (!can_see(state, stored.conversation)) return "it has images, and this model reads only text";
  if (!stored.has_cache) return "it was saved without one";
  if (stored.kv_cache != state.info.kv_cache) {
    return fmt::format("it was saved with the cache type {}, and this model has {}",
                       stored.kv_cache, state.info.kv_cache);
  }
  if (stored.fingerprint == model_fingerprint(state, stop)) return "";
  const std::string ours = describe_model(state.info);
  return fmt::format("it was saved from another model ({}; this one {})", stored.model,
                     stored.model == ours ? "has other weights" : "is " + ours);
}

template <typename List, typename Same>
bool starts_with_all(const List& whole, const List& start, const Same& same) {
  return std::mismatch(start.begin(), start.end(), whole.begin(), whole.end(), same).first ==
         start.end();
}

}  // namespace

void save_chat(const Model& model, const std::filesystem::path& file,
               const Conversation& conversation, std::optional<int> reply_tokens,
               const ChatFileOptions& options) {
  Model::State& state = Model::State::of(model);
  nlohmann::ordered_json parsed = parse_conversation(conversation.json);
  text::check_conversation(parsed);
  check_image_count(parsed, conversation.images);

  ChatFileWriter writer(file);
  run_cancellably(options.on_wait, [&](const std::stop_token& stop) {
    ChatPrompt prompt;
    if (!options.without_cache && can_see(state, conversation)) {
      prompt = lasting_prompt(model, std::move(parsed), conversation.images, reply_tokens);
    }
    const bool has_cache = !prompt.ids.empty();
    nlohmann::json header = {{"model", describe_model(state.info)},
                             {"fingerprint", has_cache ? model_fingerprint(state, stop) : ""},
                             {"kv_cache", state.info.kv_cache},
                             {"has_cache", has_cache},
                             {"images", nlohmann::json::array()}};
    for (const Image& image : conversation.images) {
      header["images"].push_back(stored_image(image).first);
    }
    writer.add(conversation.json);
    writer.add(header.dump());
    for (const Image& image : conversation.images) writer.add(stored_image(image).second);
    if (!has_cache) return;
    write_cache(state,
                {.prompt = std::move(prompt.ids),
                 .max_tokens = 0,
                 .images = std::move(prompt.images),
                 .cache_scope = options.cache_scope},
                writer, stop);
  });
  writer.commit();
}

ResumedChat resume_chat(const Model& model, const std::filesystem::path& file,
                        const ChatFileOptions& options) {
  Model::State& state = Model::State::of(model);
  return run_cancellably(options.on_wait, [&](const std::stop_token& stop) {
    ChatFileReader reader(file);
    const StoredChat stored = read_stored_chat(reader, file);
    ResumedChat chat{stored.conversation};
    chat.why_uncached =
        options.without_cache ? "it was not asked for" : why_cache_differs(stored, state, stop);
    if (!chat.why_uncached.empty()) return chat;

    reader.check_rest(stop);
    const auto next_piece = [&] {
      end_if_stopped(stop);
      return reader.next();
    };
    chat.cached_tokens = state.engine->restore(next_piece, file.string(), options.cache_scope);
    if (chat.cached_tokens == 0) {
      chat.why_uncached =
          "it was saved with a longer context, another device or another release, or running "
          "requests hold the pages";
    }
    return chat;
  });
}

Conversation read_chat(const std::filesystem::path& file) {
  ChatFileReader reader(file);
  return read_stored_chat(reader, file).conversation;
}

bool holds_another_chat(const std::filesystem::path& file, const Conversation& conversation) {
  if (!is_saved_chat(file)) return false;
  const Conversation stored = read_chat(file);
  const auto messages = [](const Conversation& of) {
    const nlohmann::ordered_json parsed = parse_conversation(of.json);
    return parsed.contains("messages") ? parsed["messages"] : nlohmann::ordered_json::array();
  };
  const auto same_image = [](const Image& one, const Image& other) {
    return Image::State::of(one).digest == Image::State::of(other).digest;
  };
  return !starts_with_all(messages(conversation), messages(stored), std::equal_to()) ||
         !starts_with_all(conversation.images, stored.images, same_image);
}

}  // namespace nybble
