#include "base/json.h"
#include "base/unicode.h"
#include "commands.h"
#include "console/console.h"
#include "console/loading.h"
#include "json_forms.h"
#include "text_input.h"

namespace nybble::cli {
namespace {

// As transformers renders it, even where the template drops a message.
std::string exact_conversation(std::string_view text) {
  Json conversation = parse_exact_json(text, "the conversation");
  if (conversation.is_object()) conversation.emplace("adapt_messages", false);
  return dump_json(conversation);
}

}  // namespace

// The result is JSON with or without --json.
void tokenize(const TokenizeArguments& arguments) {
  ProgressBar bar;
  const Tokenizer tokenizer = Tokenizer::load(arguments.model, reporting(arguments.load, bar));
  std::string input = read_input_bytes();
  // Text that is UTF-8 is taken to the byte: a leading U+FEFF or a NUL has tokens too.
  if (arguments.chat || find_invalid_utf8(input) != std::string::npos) {
    input = decode_text(input, "standard input");
  }
  print(arguments.chat ? chat_prompt_json(tokenizer.chat_json(exact_conversation(input)))
                       : ids_json(tokenizer.encode(input, !arguments.no_special)));
}

}  // namespace nybble::cli
