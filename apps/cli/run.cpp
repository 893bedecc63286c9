#include <fmt/core.h>

#include "arguments.h"
#include "base/error.h"
#include "base/json.h"
#include "base/terminal.h"
#include "base/text_file.h"
#include "commands.h"
#include "console.h"
#include "json_forms.h"
#include "loading.h"
#include "reply.h"

namespace nybble::cli {
namespace {

std::string read_prompt(const RunArguments& arguments) {
  if (arguments.prompt) {
    require_utf8("--prompt", *arguments.prompt);
    return *arguments.prompt;
  }
  if (is_terminal(StandardStream::input)) note("Type the prompt, then Ctrl-D on a new line.");
  std::string text = decode_text(read_input(), "standard input");
  if (text.empty()) {
    throw UsageError("there is no prompt: give -p TEXT, --prompt-ids or text on standard input");
  }
  return text;
}

std::vector<TokenId> encode_prompt(const RunArguments& arguments, const Tokenizer& tokenizer,
                                   const std::string& text, const std::vector<Image>& images) {
  if (arguments.raw || !tokenizer.has_chat_template()) {
    if (arguments.system) {
      fail(ErrorKind::invalid_argument,
           "--system needs a chat template, and {} has none; give one with --chat-template",
           arguments.model);
    }
    return tokenizer.encode(text);
  }
  Json conversation = {{"adapt_messages", true}};
  if (arguments.system)
    conversation["messages"].push_back(message_json("system", *arguments.system));
  conversation["messages"].push_back(message_json("user", text, images.size()));
  if (const std::string& tools = arguments.request.tools; !tools.empty()) {
    conversation["tools"] = parse_ordered_json(tools, "--tools");
    conversation["adapt_tools"] = true;
  }
  return tokenizer.chat_json(conversation.dump()).ids;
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
  const std::string text = request.prompt.empty() ? read_prompt(arguments) : "";

  const Model model = load_model(arguments.model, arguments.load);
  if (!request.images.empty()) require_vision("--image", arguments.model, model);
  request.raw_prompt = arguments.raw || !request.prompt.empty();
  if (request.prompt.empty()) {
    request.prompt = encode_prompt(arguments, model.prompt_tokenizer(), text, request.images);
  }
  if (!request.stop.empty() && !model.has_tokenizer()) {
    fail(ErrorKind::invalid_argument, "--stop needs a tokenizer, and {} has none", arguments.model);
  }

  const Reply reply = stream_reply(model, request, [&](std::string_view piece) {
    if (!arguments.json) print(piece);
  });
  if (arguments.json) {
    print(run_json(model.info(), request.prompt, reply));
  } else {
    for (const ToolCallPiece& call : reply.tool_calls) print(json_line(tool_call_json(call)));
  }
  note_full_context(model, request, reply);
  note(fmt::format("load {:.2f} s, {}", model.info().load_seconds, describe_timings(reply)));
}

}  // namespace nybble::cli
