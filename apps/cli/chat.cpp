#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/line_editor.h"
#include "base/terminal.h"
#include "commands.h"
#include "console.h"
#include "json_forms.h"
#include "loading.h"
#include "reply.h"

namespace nybble::cli {
namespace {

constexpr std::string_view kHelp =
    "/clear        forgets the conversation\n"
    "/exit         leaves, as does Ctrl-D\n"
    "/image FILE   shows a picture to a vision model, with your next message\n"
    "/help         shows this\n"
    "Ctrl-C stops a reply. A line that ends in \\ goes on in the next.";

// A slash and letters alone, so that "/etc/hosts is what?" is a message.
bool is_command(std::string_view text) {
  return text.size() > 1 && text[0] == '/' &&
         std::ranges::all_of(text.substr(1), [](char c) { return c >= 'a' && c <= 'z'; });
}

// A file that is dragged into a terminal comes in quotes, or with its spaces escaped.
std::filesystem::path typed_path(std::string text) {
  text.erase(0, text.find_first_not_of(' '));
  text.erase(text.find_last_not_of(' ') + 1);
  if (text.empty()) fail(ErrorKind::invalid_argument, "/image needs the name of a file");
  if (std::error_code error; std::filesystem::exists(text, error)) return text;
  if (text.size() > 1 && text.front() == text.back() && (text[0] == '"' || text[0] == '\'')) {
    return text.substr(1, text.size() - 2);
  }
  for (std::size_t at = 0; (at = text.find("\\ ", at)) != std::string::npos;) text.erase(at, 1);
  const char* home = std::getenv("HOME");
  return text.starts_with("~/") && home != nullptr ? home + text.substr(1) : text;
}

// Empty if the user abandoned it; unset at the end of the input.
std::optional<std::string> read_message(LineEditor& editor) {
  std::string message;
  while (true) {
    const InputLine line = editor.read(message.empty() ? "> " : ". ");
    if (line.kind == InputLine::Kind::interrupted) return "";
    if (line.kind == InputLine::Kind::end) {
      return message.empty() ? std::nullopt : std::optional(message);
    }
    message += line.text;
    if (!line.text.ends_with('\\')) return message;
    message.back() = '\n';
  }
}

class Conversation {
 public:
  Conversation(const Model& model, const ReplyArguments& arguments)
      : model_(model), arguments_(arguments) {
    clear();
  }

  const std::vector<Message>& messages() const { return messages_; }

  void clear() {
    messages_.clear();
    images_.clear();
    if (arguments_.system) messages_.push_back({.role = "system", .content = *arguments_.system});
  }

  void add_image(const std::string& typed) {
    require_vision("/image", arguments_.model, model_);
    const Image& image = images_.emplace_back(Image::read(typed_path(typed)));
    note(fmt::format("The image ({} x {}) goes with your next message.", image.width(),
                     image.height()));
  }

  // A turn that throws, or is stopped before its first word, leaves the conversation as it was
  // before the turn's images.
  void take_turn(const std::string& text) {
    require_utf8("the message", text);
    std::vector<Message> messages = messages_;
    messages.push_back({.role = "user", .content = text, .images = std::exchange(images_, {})});
    Request request = arguments_.request;
    ChatPrompt prompt = model_.tokenizer().chat(messages);
    request.prompt = std::move(prompt.ids);
    request.images = std::move(prompt.images);
    if (const int context = model_.info().context;
        request.prompt.size() >= static_cast<std::size_t>(context)) {
      fail(ErrorKind::invalid_argument,
           "with this message the conversation has {} tokens, and the context holds {}; shorten "
           "it, /clear the conversation, or start again with a larger --context",
           request.prompt.size(), context);
    }

    const Reply reply = stream_reply(model_, request, arguments_.json ? print_aside : print);
    note_full_context(model_, request, reply);
    note(fmt::format("[{}{}]", reply.summary ? "" : "stopped; ", describe_timings(reply)));
    if (!reply.summary && reply.text.empty()) return;
    messages.push_back({.role = "assistant", .content = reply.text});
    messages_ = std::move(messages);
  }

 private:
  const Model& model_;
  const ReplyArguments& arguments_;
  std::vector<Message> messages_;
  std::vector<Image> images_;  // for the next message
};

// False if a turn failed.
bool respond(Conversation& conversation, const std::string& message) {
  constexpr std::string_view kImage = "/image";
  const bool shows = (message + ' ').starts_with("/image ");
  if (message == "/help") {
    note(kHelp);
  } else if (message == "/clear") {
    conversation.clear();
    note("The conversation is forgotten.");
  } else if (is_command(message) && !shows) {
    report_error(fmt::format("{} is not a command; /help lists them", message));
  } else if (!message.empty()) {
    try {
      if (shows) {
        conversation.add_image(message.substr(kImage.size()));
      } else {
        conversation.take_turn(message);
      }
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::io && !shows) throw;  // nobody is reading the replies
      report_error(error.what());
      return false;
    }
  }
  return true;
}

}  // namespace

void chat(const ReplyArguments& arguments) {
  require_utf8("--system", arguments.system.value_or(""));
  const Model model = load_model(arguments.model, arguments.load);
  if (!model.tokenizer().has_chat_template()) {
    fail(ErrorKind::invalid_argument,
         "{} has no chat template; give one with --chat-template, or use `nybble run`",
         arguments.model);
  }
  note(fmt::format("load {:.2f} s, context {} tokens; /help lists the commands",
                   model.info().load_seconds, model.info().context));

  // With no person at the keyboard, Ctrl-C ends the program.
  std::optional<InterruptGuard> guard;
  if (is_terminal(StandardStream::input)) guard.emplace();
  LineEditor editor;
  Conversation conversation(model, arguments);
  int failures = 0;
  std::string told = model.info().device_reason;
  for (auto message = read_message(editor); message && *message != "/exit";
       message = read_message(editor)) {
    if (const Placement now = current_placement(model); now.settled && now.reason != told) {
      told = now.reason;
      note("now on " + describe_placement(now));
    }
    failures += respond(conversation, *message) ? 0 : 1;
  }
  if (arguments.json) print(chat_json(conversation.messages()));
  if (failures > 0 && !guard) {
    fail(ErrorKind::invalid_argument, "{} of the piped messages got no reply", failures);
  }
}

}  // namespace nybble::cli
