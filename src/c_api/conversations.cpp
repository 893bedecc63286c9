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
};

nybble_chat* make_chat(std::string json, ChatPrompt prompt) {
  auto chat = std::make_unique<OwnedChat>(OwnedChat{{}, std::move(json), std::move(prompt.ids)});
  for (Image& image : prompt.images) chat->handles.push_back({std::move(image)});
  for (const nybble_image& handle : chat->handles) chat->pointers.push_back(&handle);
  static_cast<nybble_chat&>(*chat) = {.struct_size = sizeof(nybble_chat),
                                      .images = chat->pointers.data(),
                                      .image_count = chat->pointers.size(),
                                      .tokens = chat->ids.data(),
                                      .token_count = chat->ids.size(),
                                      .conversation = chat->json.c_str()};
  return chat.release();
}

Conversation conversation_of(const char* json, const nybble_image* const* images,
                             std::size_t count) {
  return {string_of(json, "conversation"), images_of(images, count)};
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

nybble_status nybble_chat_save(const nybble_model* model, const char* file,
                               const char* conversation, const nybble_image* const* images,
                               size_t image_count, int32_t reply_tokens) {
  return guard([&] {
    save_chat(required(model, "model").model, path_of(file, "file"),
              conversation_of(conversation, images, image_count), if_set(reply_tokens));
  });
}

nybble_status nybble_chat_resume(const nybble_model* model, const char* file,
                                 nybble_chat** result) {
  return produce(result, [&] {
    ResumedChat resumed = resume_chat(required(model, "model").model, path_of(file, "file"));
    nybble_chat* chat = make_chat(std::move(resumed.json), {.images = std::move(resumed.images)});
    chat->cached_tokens = resumed.cached_tokens;
    return chat;
  });
}

void nybble_chat_free(nybble_chat* chat) { delete static_cast<OwnedChat*>(chat); }
