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
         std::vector<Image> images, std::optional<int> reply_tokens) {
        const Model& model = shared.get();
        const Conversation conversation{std::string(utf8(json)), std::move(images)};
        unlocked([&] { save_chat(model, file, conversation, reply_tokens); });
      },
      nb::arg("model"), nb::arg("file"), nb::arg("conversation"), nb::arg("images"),
      nb::arg("reply_tokens").none());
  module.def(
      "resume_chat",
      [](const Threaded<Model>& shared, const std::filesystem::path& file) {
        const Model& model = shared.get();
        ResumedChat chat = unlocked([&] { return resume_chat(model, file); });
        return std::tuple(std::move(chat.json), std::move(chat.images), chat.cached_tokens);
      },
      nb::arg("model"), nb::arg("file"));
}

}  // namespace nybble::python
