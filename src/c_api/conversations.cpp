#include <memory>
#include <utility>

#include "c_api/boundary.h"
#include "c_api/handles.h"
#include "nybble/conversation.h"

using namespace nybble;
using namespace nybble::c_api;

namespace {

struct OwnedChat : nybble_chat {
  std::string json;
  std::vector<TokenId> ids;
  std::vector<nybble_image> handles;
  std::vector<const nybble_image*> pointers;
  std::string why;
};

nybble_chat* make_chat(std::string json, ChatPrompt prompt, std::string why_uncached = "") {
  auto chat = std::make_unique<OwnedChat>(OwnedChat{{}, std::move(json), std::move(prompt.ids)});
  chat->why = std::move(why_uncached);
  for (Image& image : prompt.images) chat->handles.push_back({std::move(image)});
  for (const nybble_image& handle : chat->handles) chat->pointers.push_back(&handle);
  static_cast<nybble_chat&>(*chat) = {.struct_size = sizeof(nybble_chat),
                                      .images = chat->pointers.data(),
                                      .image_count = chat->pointers.size(),
                                      .tokens = chat->ids.data(),
                                      .token_count = chat->ids.size(),
                                      .conversation = chat->json.c_str(),
                                      .why_uncached = chat->why.c_str()};
  return chat.release();
}

Conversation conversation_of(const char* json, const nybble_image* const* images,
                             std::size_t count) {
  return {string_of(json, "conversation"), images_of(images, count)};
}

constexpr nybble_chat_file_options kDefaultChatFileOptions{};
constexpr SizedStruct kChatFileOptions{
    .name = "nybble_chat_file_options",
    .first_size = offsetof(nybble_chat_file_options, without_cache) + sizeof(bool),
    .size = sizeof(nybble_chat_file_options),
    .defaults = &kDefaultChatFileOptions};

ChatFileOptions chat_file_options_of(const nybble_chat_file_options* given) {
  if (given == nullptr) return {};
  nybble_chat_file_options from;
  kChatFileOptions.read(given, &from);
  ChatFileOptions options{.without_cache = from.without_cache};
  if (from.cache_scope) options.cache_scope = from.cache_scope;
  if (from.on_wait) {
    options.on_wait = [from] {
      if (!from.on_wait(from.user_data))
        throw Error(ErrorKind::cancelled, "on_wait returned false");
    };
  }
  return options;
}

}  // namespace

nybble_status nybble_chat_fit(const nybble_model* model, const char* conversation,
                              const nybble_image* const* images, size_t image_count,
                              int32_t reply_tokens, nybble_chat** result) {
  return produce(result, [&] {
    FittedChat fitted =
        fit_chat(required(model, "model").model, conversation_of(conversation, images, image_count),
                 if_set(reply_tokens));
    nybble_chat* chat = make_chat("", std::move(fitted.prompt));
    chat->first_dropped = fitted.first_dropped;
    chat->dropped_messages = fitted.dropped_messages;
    return chat;
  });
}

nybble_status nybble_chat_file_options_init(nybble_chat_file_options* options, size_t size) {
  return guard([&] { kChatFileOptions.initialize(options, size); });
}

nybble_status nybble_chat_save_with(const nybble_model* model, const char* file,
                                    const char* conversation, const nybble_image* const* images,
                                    size_t image_count, int32_t reply_tokens,
                                    const nybble_chat_file_options* options) {
  return guard([&] {
    save_chat(required(model, "model").model, path_of(file, "file"),
              conversation_of(conversation, images, image_count), if_set(reply_tokens),
              chat_file_options_of(options));
  });
}

nybble_status nybble_chat_resume_with(const nybble_model* model, const char* file,
                                      const nybble_chat_file_options* options,
                                      nybble_chat** result) {
  return produce(result, [&] {
    ResumedChat resumed = resume_chat(required(model, "model").model, path_of(file, "file"),
                                      chat_file_options_of(options));
    nybble_chat* chat = make_chat(std::move(resumed.json), {.images = std::move(resumed.images)},
                                  std::move(resumed.why_uncached));
    chat->cached_tokens = resumed.cached_tokens;
    return chat;
  });
}

nybble_status nybble_chat_save(const nybble_model* model, const char* file,
                               const char* conversation, const nybble_image* const* images,
                               size_t image_count, int32_t reply_tokens) {
  return nybble_chat_save_with(model, file, conversation, images, image_count, reply_tokens,
                               nullptr);
}

nybble_status nybble_chat_resume(const nybble_model* model, const char* file,
                                 nybble_chat** result) {
  return nybble_chat_resume_with(model, file, nullptr, result);
}

void nybble_chat_free(nybble_chat* chat) { delete static_cast<OwnedChat*>(chat); }
