#include <fmt/core.h>

#include "base/error.h"
#include "base/json.h"
#include "base/terminal.h"
#include "commands.h"
#include "console/console.h"
#include "console/loading.h"
#include "json_forms.h"
#include "reply.h"
#include "text_input.h"

namespace nybble::cli {
namespace {

// Piped text comes first and a blank line before --prompt, since models answer a question best when
// it follows its material. Empty with --prompt-ids.
std::string read_prompt(const RunArguments& arguments) {
  if (!arguments.prompt && arguments.prompt_ids.empty()) {
    if (is_terminal(StandardStream::input) && !arguments.no_stdin) {
      note("Type the prompt, then Ctrl-D on a new line.");
    }
    std::string text = arguments.no_stdin ? "" : read_input_text();
    if (text.empty()) {
      throw UsageError("there is no prompt: give -p TEXT, --prompt-ids or text on standard input");
    }
    return text;
  }
  std::string prompt = arguments.prompt.value_or("");
  require_utf8("--prompt", prompt);
  std::string piped = arguments.no_stdin ? "" : read_piped_text();
  if (piped.empty()) return prompt;
  if (!arguments.prompt) {
    throw UsageError(
        "--prompt-ids cannot be joined with the text on standard input; to leave that unread, give "
        "--no-stdin");
  }
  if (prompt.empty()) return piped;
  piped.erase(piped.find_last_not_of(" \t\n") + 1);
  return piped + "\n\n" + prompt;
}

std::vector<TokenId> encode_prompt(const RunArguments& arguments, const Tokenizer& tokenizer,
                                   const std::string& text, const std::vector<Image>& images) {
  if (arguments.raw || !tokenizer.has_chat_template()) {
    if (arguments.system) {
      fail(ErrorKind::invalid_argument,
           "--system needs a chat template, and {} has none; give one with --chat-template",
           arguments.model);
    }
    if (!arguments.raw) {
      note(
          fmt::format("{} has no chat template, so it continues the prompt as raw text; give one "
                      "with --chat-template, or say --raw",
                      arguments.model));
    }
    return tokenizer.encode(text);
  }
  Json conversation = {{"adapt_messages", true}};
  if (arguments.system)
    conversation["messages"].push_back(message_json("system", *arguments.system));
  conversation["messages"].push_back(message_json("user", text, images.size()));
  if (const std::string& tools = arguments.request.tools; !tools.empty()) {
    conversation["tools"] = parse_exact_json(tools, "--tools");
    conversation["adapt_tools"] = true;
  }
  return tokenizer.chat_json(dump_json(conversation)).ids;
}

}  // namespace

void run(const RunArguments& arguments) {
  require_utf8("--system", arguments.system.value_or(""));
  Request request = arguments.request;
  request.prompt = arguments.prompt_ids;
  request.logprobs = arguments.json;
  if (request.top_logprobs > 0 && !arguments.json) throw UsageError("--top-logprobs needs --json");
  if (!request.tools.empty()) request.split_reasoning = true;
  for (const std::string& file : arguments.images) request.images.push_back(Image::read(file));
  const std::string text = read_prompt(arguments);

  const Model model = load_model(arguments.model, arguments.load);
  if (!request.images.empty()) require_vision("--image", arguments.model, model);
  request.raw_prompt = arguments.raw || !request.prompt.empty();
  if (request.prompt.empty()) {
    request.prompt = encode_prompt(arguments, model.prompt_tokenizer(), text, request.images);
  }
  if (!request.stop.empty() && !model.has_tokenizer()) {
    fail(ErrorKind::invalid_argument, "--stop needs a tokenizer, and {} has none", arguments.model);
  }

  const auto show = [&](std::string_view piece) {
    if (!arguments.json) print(piece);
  };
  const Reply reply = stream_reply(model, request, show);
  if (reply.line_is_open) show("\n");
  if (arguments.json) {
    print(run_json(model.info(), request.prompt, reply));
  } else {
    for (const ToolCallPiece& call : reply.tool_calls) print(json_line(tool_call_json(call)));
  }
  note_full_context(model, request, reply);
  note(fmt::format("load {:.2f} s, {}", model.info().load_seconds, describe_timings(reply)));
}

}  // namespace nybble::cli
