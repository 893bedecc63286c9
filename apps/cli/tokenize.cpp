#include "base/unicode.h"
#include "commands.h"
#include "console/console.h"
#include "console/json_value.h"
#include "console/loading.h"
#include "text_input.h"

namespace nybble::cli {

// The result is JSON with or without --json.
void tokenize(const TokenizeArguments& arguments) {
  ProgressBar bar;
  const Tokenizer tokenizer = Tokenizer::load(arguments.model, reporting(arguments.load, bar));
  std::string input = read_input_bytes();
  // Text that is UTF-8 is taken to the byte: a leading U+FEFF or a NUL has tokens too.
  if (arguments.chat || find_invalid_utf8(input) != std::string::npos) {
    input = decode_text(input, "standard input");
  }
  if (!arguments.chat) {
    print(json_line({{"ids", tokenizer.encode(input, !arguments.no_special)}}));
    return;
  }
  // As transformers renders it, even where the template drops a message.
  Json conversation = parse_exact_json(input, "the conversation");
  if (conversation.is_object()) conversation.emplace("adapt_messages", false);
  const ChatPrompt prompt = tokenizer.chat_json(dump_json(conversation));
  print(json_line({{"ids", prompt.ids}, {"text", prompt.text}}));
}

}  // namespace nybble::cli
