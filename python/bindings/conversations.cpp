#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "nybble/conversation.h"

namespace nybble::python {

void bind_conversations(nb::module_& module) {
  module.def(
      "fit_chat",
      [](const Threaded<Model>& shared, const nb::str& json, std::vector<Image> images,
         std::optional<int> reply_tokens) {
        const Model& model = shared.get();
        const Conversation conversation{std::string(utf8(json)), std::move(images)};
        FittedChat chat = unlocked([&] { return fit_chat(model, conversation, reply_tokens); });
        return std::tuple(std::move(chat.prompt.ids), std::move(chat.prompt.images),
                          chat.dropped_messages);
      },
      nb::arg("model"), nb::arg("conversation"), nb::arg("images"), nb::arg("reply_tokens").none());
  module.def(
      "save_chat",
      [](const Threaded<Model>& shared, const std::filesystem::path& file, const nb::str& json,
         std::vector<Image> images, std::optional<int> reply_tokens, std::string cache_scope,
         bool without_cache) {
        const Model& model = shared.get();
        const Conversation conversation{std::string(utf8(json)), std::move(images)};
        const ChatFileOptions options{.on_wait = poll_signals,
                                      .cache_scope = std::move(cache_scope),
                                      .without_cache = without_cache};
        unlocked([&] { save_chat(model, file, conversation, reply_tokens, options); });
      },
      nb::arg("model"), nb::arg("file"), nb::arg("conversation"), nb::arg("images"),
      nb::arg("reply_tokens").none(), nb::arg("cache_scope"), nb::arg("without_cache"));
  module.def(
      "resume_chat",
      [](const Threaded<Model>& shared, const std::filesystem::path& file,
         std::string cache_scope) {
        const Model& model = shared.get();
        const ChatFileOptions options{.on_wait = poll_signals,
                                      .cache_scope = std::move(cache_scope)};
        ResumedChat chat = unlocked([&] { return resume_chat(model, file, options); });
        return std::tuple(std::move(chat.json), std::move(chat.images),
                          lossy_text(chat.why_uncached));
      },
      nb::arg("model"), nb::arg("file"), nb::arg("cache_scope"));
}

}  // namespace nybble::python
