#include <histedit.h>
#include <langinfo.h>

#include <clocale>
#include <cstdio>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/terminal.h"
#include "base/terminal_system.h"

namespace nybble {
namespace {

constexpr int kHistoryLines = 1000;

// libedit drops every character that the locale cannot decode, and containers often set none.
void use_utf8_locale() {
  // NOLINTBEGIN(concurrency-mt-unsafe): no other thread of ours depends on LC_CTYPE.
  if (std::setlocale(LC_CTYPE, "") == nullptr ||
      std::string_view(nl_langinfo(CODESET)) != "UTF-8") {
    static_cast<void>(std::setlocale(LC_CTYPE, "C.UTF-8"));
  }
  // NOLINTEND(concurrency-mt-unsafe)
}

class EditedTerminal {
 public:
  EditedTerminal() {
    if (!editor_ || !history_) fail(ErrorKind::io, "cannot set up line editing on this terminal");
    HistEvent event{};
    history(history_.get(), &event, H_SETSIZE, kHistoryLines);
    el_set(editor_.get(), EL_CLIENTDATA, &prompt_);
    el_set(editor_.get(), EL_PROMPT, &current_prompt);
    el_set(editor_.get(), EL_EDITOR, "emacs");
    el_set(editor_.get(), EL_SIGNAL, 1);  // restores the terminal, then passes the signal on
    el_set(editor_.get(), EL_HIST, history, history_.get());
    // The keys that shells have taught, where libedit's defaults differ.
    el_set(editor_.get(), EL_BIND, "^W", "ed-delete-prev-word", nullptr);
    el_set(editor_.get(), EL_BIND, "\\e[3~", "ed-delete-next-char", nullptr);
    el_set(editor_.get(), EL_BIND, "\\e[1;5C", "em-next-word", nullptr);
    el_set(editor_.get(), EL_BIND, "\\e[1;5D", "ed-prev-word", nullptr);
  }

  std::optional<std::string> read(std::string prompt) {
    prompt_ = std::move(prompt);
    int count = 0;
    const char* line = el_gets(editor_.get(), &count);
    if (line == nullptr || count <= 0) {
      write_error("\n");
      return std::nullopt;
    }
    std::string text = line;
    if (text.ends_with('\n')) text.pop_back();
    HistEvent event{};
    if (!text.empty()) history(history_.get(), &event, H_ENTER, text.c_str());
    return text;
  }

 private:
  static char* current_prompt(EditLine* editor) {
    void* prompt = nullptr;
    el_get(editor, EL_CLIENTDATA, &prompt);
    return static_cast<std::string*>(prompt)->data();
  }

  std::string prompt_;
  std::unique_ptr<History, void (*)(History*)> history_{history_init(), history_end};
  std::unique_ptr<EditLine, void (*)(EditLine*)> editor_{el_init("nybble", stdin, stderr, stderr),
                                                         el_end};
};

}  // namespace

std::function<std::optional<std::string>(std::string)> edit_terminal_lines() {
  use_utf8_locale();
  return [terminal = std::make_shared<EditedTerminal>()](std::string prompt) {
    return terminal->read(std::move(prompt));
  };
}

}  // namespace nybble
