#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/line_editor.h"
#include "base/paths.h"
#include "base/plain_text.h"
#include "base/terminal.h"
#include "base/user_folders.h"
#include "commands.h"
#include "console/console.h"
#include "console/loading.h"
#include "json_forms.h"
#include "nybble/conversation.h"
#include "reply.h"

namespace nybble::cli {
namespace {

constexpr std::string_view kHelp =
    "/clear        forgets all but the system message\n"
    "/exit         leaves, as does Ctrl-D\n"
    "/image FILE   shows a picture to a vision model, with your next message\n"
    "/save FILE    writes the conversation and its cache, for --resume FILE\n"
    "/help         shows this\n"
    "Ctrl-C stops a reply. A line that ends in \\ goes on in the next.";

// A slash and letters alone, so that "/etc/hosts is what?" is a message.
bool is_command(std::string_view text) {
  return text.size() > 1 && text[0] == '/' &&
         std::ranges::all_of(text.substr(1), [](char c) { return c >= 'a' && c <= 'z'; });
}

// Spaces after a command are invisible, so they must not turn it into a message.
std::string with_command_trimmed(std::string line) {
  std::string trimmed = line.substr(0, line.find_last_not_of(" \t") + 1);
  return is_command(trimmed) ? std::move(trimmed) : std::move(line);
}

// A file that is dragged into a terminal comes in quotes, or with its spaces escaped.
std::filesystem::path typed_path(std::string_view command, std::string text) {
  text.erase(0, text.find_first_not_of(' '));
  text.erase(text.find_last_not_of(' ') + 1);
  if (text.empty()) fail(ErrorKind::invalid_argument, "{} needs the name of a file", command);
  if (std::error_code error; std::filesystem::exists(text, error)) return text;
  if (text.size() > 1 && text.front() == text.back() && (text[0] == '"' || text[0] == '\'')) {
    return text.substr(1, text.size() - 2);
  }
  for (std::size_t at = 0; (at = text.find("\\ ", at)) != std::string::npos;) text.erase(at, 1);
  const auto home = home_folder();
  return text.starts_with("~/") && home ? *home + text.substr(1) : text;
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
    if (!line.text.ends_with('\\')) return with_command_trimmed(std::move(message));
    message.back() = '\n';
  }
}

// The messages without their images.
Json text_messages(Json messages) {
  for (Json& message : messages) {
    if (!message["content"].is_array()) continue;
    std::string text;
    for (const Json& part : message["content"]) {
      if (part.contains("text") && part["text"].is_string())
        text += part["text"].get<std::string>();
    }
    message["content"] = text;
  }
  return messages;
}

struct History {
  // What --resume or --system starts with.
  static History of(const ChatArguments& arguments) {
    History history;
    if (arguments.system) history.add("system", *arguments.system);
    return arguments.resume.empty() ? history : of(read_chat(arguments.resume));
  }

  static History of(Conversation saved) {
    History history{parse_exact_json(saved.json, "the saved chat"), std::move(saved.images)};
    history.json.erase("continue_final_message");  // the next message is the user's
    return history;
  }

  void add(std::string_view role, const std::string& text, const std::vector<Image>& shown = {}) {
    json["messages"].push_back(message_json(role, text, shown.size()));
    images.insert(images.end(), shown.begin(), shown.end());
  }

  History without_images() const {
    History text{.json = json};
    text.json["messages"] = text_messages(json["messages"]);
    return text;
  }

  Conversation conversation() const {
    Json adapted = json;
    adapted["adapt_messages"] = true;
    return {dump_json(adapted), images};
  }

  Json json = {{"messages", Json::array()}};
  std::vector<Image> images;
};

// A saved chat is replaced only by a conversation that has all of its messages.
void require_no_other_chat(const std::filesystem::path& file, const Conversation& conversation) {
  if (!holds_another_chat(file, conversation)) return;
  fail(ErrorKind::invalid_argument,
       "{0} holds another conversation, so it is left alone; go on with that one by --resume {0}, "
       "choose another name, or delete the file",
       file.string());
}

// The whole history is kept, for --json and for saving. Each prompt has what fits of it.
class Chat {
 public:
  Chat(const Model& model, const ChatArguments& arguments, History start)
      : model_(model), arguments_(arguments), history_(std::move(start)), file_(arguments.save) {
    if (!arguments.resume.empty()) resume(arguments.resume);
  }

  const Json& messages() const { return history_.json.at("messages"); }
  bool has_unsaved_turns() const { return turns_ == Turns::unsaved; }

  void clear() {
    History kept;
    for (const Json& message : text_messages(messages())) {
      if (message["role"] != "system") break;
      kept.json["messages"].push_back(message);
    }
    history_ = std::move(kept);
    next_images_.clear();
    dropped_turns_ = 0;
    is_cleared_ = true;
  }

  void add_image(const std::filesystem::path& file) {
    require_vision("/image", arguments_.model, model_);
    const Image& image = next_images_.emplace_back(Image::read(file));
    note(fmt::format("The image ({} x {}) goes with your next message.", image.width(),
                     image.height()));
  }

  // Writes the messages and their cache.
  void save(const std::filesystem::path& file) const {
    if (messages().empty()) {
      note("Nothing was said, so nothing is saved.");
      return;
    }
    const Conversation conversation = history_.conversation();
    require_no_other_chat(file, conversation);
    save_chat(model_, file, conversation, arguments_.request.max_tokens,
              {.on_wait = end_if_interrupted});
    note(fmt::format("Saved {} messages in {}.", messages().size(), file.string()));
  }

  // For --save, at the end.
  void finish() {
    if (file_.empty() || is_cleared_) return;
    if (const std::string moved = choose_file(); !moved.empty()) note(moved);
    try {
      save(file_);
    } catch (const Error& error) {
      if (turns_ != Turns::saved) throw;
      fail(error.kind(), "{}. Every turn is in {}, but not the cache", error.what(),
           file_.string());
    }
  }

  // A turn that throws, or is stopped before its first word, leaves the conversation as it was
  // before the turn's images.
  void take_turn(const std::string& text) {
    require_utf8("the message", text);
    refuse_nul(text, "the message");
    History history = history_;
    history.add("user", text, std::exchange(next_images_, {}));
    Request request = arguments_.request;
    const History shown = is_blind_to(history) ? history.without_images() : history;
    FittedChat fitted = fit_chat(model_, shown.conversation(), request.max_tokens);
    note_dropped(fitted);
    request.prompt = std::move(fitted.prompt.ids);
    request.images = std::move(fitted.prompt.images);

    const auto show = arguments_.json ? print_aside : print;
    const Reply reply = stream_reply(model_, request, show);
    std::string news;
    if (reply.summary || !reply.text.empty()) {
      history.add("assistant", reply.text);
      history_ = std::move(history);
      is_cleared_ = false;
      news = save_turns();  // before the line ends, which tells a reader that the turn is over
    }
    if (reply.line_is_open) show("\n");
    if (!news.empty()) note(news);
    note_full_context(model_, request, reply);
    note(fmt::format("[{}{}]", reply.summary ? "" : "stopped; ", describe_timings(reply)));
  }

 private:
  bool is_blind_to(const History& history) const {
    return !history.images.empty() && model_.info().image_tokens == 0;
  }

  void resume(const std::filesystem::path& file) {
    const ResumedChat saved = resume_chat(model_, file, {.on_wait = end_if_interrupted});
    history_ = History::of(saved);
    note(fmt::format("Resumed {} messages, with {} tokens in the cache.", messages().size(),
                     saved.cached_tokens));
    if (!saved.why_uncached.empty()) {
      note(fmt::format("The next turn computes the cache again, since {}.", saved.why_uncached));
    }
    if (is_blind_to(history_)) {
      note(fmt::format(
          "warning: {} answers without seeing the chat's images; they are kept when it is saved",
          arguments_.model));
    }
  }

  // If saving would lose the file's messages, as after /clear or when another chat has saved there,
  // moves on to the first free name such as trip-2.chat. Returns what to tell the user then.
  std::string choose_file() {
    if (!holds_another_chat(file_, history_.conversation())) return "";
    const std::filesystem::path earlier = file_;
    const std::filesystem::path& named = arguments_.save;
    int number = 2;
    do {
      file_ = named.parent_path() / named.stem();
      file_ += fmt::format("-{}{}", number++, named.extension().string());
    } while (is_present(file_));
    return fmt::format("{} keeps its conversation, and this one is saved in {}.", earlier.string(),
                       file_.string());
  }

  // For --save. The cache may be gigabytes, so it waits for finish(). Returns what to tell the
  // user.
  std::string save_turns() try {
    if (file_.empty()) return "";
    turns_ = Turns::unsaved;
    std::string moved = choose_file();
    save_chat(model_, file_, history_.conversation(), 0, {.without_cache = true});
    turns_ = Turns::saved;
    return moved;
  } catch (const Error& error) {
    return fmt::format("warning: this turn is not saved: {}", error.what());
  }

  void note_dropped(const FittedChat& fitted) {
    const auto first = messages().begin() + fitted.first_dropped;
    const auto turns = std::count_if(first, first + fitted.dropped_messages,
                                     [](const Json& message) { return message["role"] == "user"; });
    if (std::exchange(dropped_turns_, turns) >= turns) return;
    note(fmt::format("[the context of {} tokens is full: dropped the oldest {}{}]",
                     model_.info().context, turns == 1 ? "turn" : fmt::format("{} turns", turns),
                     fitted.first_dropped > 0 ? ", and kept the system prompt" : ""));
  }

  const Model& model_;
  const ChatArguments& arguments_;
  History history_;
  std::vector<Image> next_images_;
  std::ptrdiff_t dropped_turns_ = 0;  // the count that the user was last told
  std::filesystem::path file_;        // where --save writes; empty without it
  enum class Turns : std::uint8_t { none, saved, unsaved } turns_ = Turns::none;  // in that file
  bool is_cleared_ = false;  // nothing has been said since /clear
};

// False if a turn failed.
bool respond(Chat& conversation, const std::string& message) {
  const std::string word = message.substr(0, message.find(' '));
  const bool names_file = word == "/image" || word == "/save";
  const auto file = [&] { return typed_path(word, message.substr(word.size())); };
  try {
    if (message == "/help") {
      note(kHelp);
    } else if (message == "/clear") {
      conversation.clear();
      note("The conversation is forgotten.");
    } else if (word == "/image") {
      conversation.add_image(file());
    } else if (word == "/save") {
      conversation.save(file());
    } else if (is_command(message)) {
      report_error(fmt::format("{} is not a command; /help lists them", message));
    } else if (message.find_first_not_of(" \t\n") != std::string::npos) {
      conversation.take_turn(message);
    }
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::io && !names_file) throw;  // nobody is reading the replies
    report_error(error.what());
    return false;
  }
  return true;
}

}  // namespace

void chat(const ChatArguments& arguments) {
  require_utf8("--system", arguments.system.value_or(""));
  History start = History::of(arguments);
  if (!arguments.save.empty()) require_no_other_chat(arguments.save, start.conversation());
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
  Chat conversation(model, arguments, std::move(start));
  int failures = 0;
  std::string told = model.info().device_reason;
  const auto converse = [&] {
    for (auto message = read_message(editor); message && *message != "/exit";
         message = read_message(editor)) {
      if (const Placement now = current_placement(model); now.settled && now.reason != told) {
        told = now.reason;
        note("now on " + describe_placement(now));
      }
      failures += respond(conversation, *message) ? 0 : 1;
    }
  };
  converse();
  if (arguments.json) print(json_line({{"messages", text_messages(conversation.messages())}}));
  try {
    conversation.finish();
  } catch (const Error& error) {
    if (!guard || !conversation.has_unsaved_turns()) throw;
    report_error(fmt::format("{}. The chat goes on, so that you can /save it", error.what()));
    converse();
  }
  if (failures > 0 && !guard) {
    fail(ErrorKind::invalid_argument, "{} of the piped messages got no reply", failures);
  }
}

}  // namespace nybble::cli
