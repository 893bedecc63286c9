// The input is a folder of tokenizer files in any format.

#include "fuzz/folder.h"
#include "fuzz/use_tokenizer.h"

namespace nybble::fuzz {

void read_input(std::string_view input) {
  const Folder folder(input);
  const text::Tokenizer tokenizer = text::Tokenizer::load(folder.path());
  text::ChatTemplate::load(folder.path());  // rendering has its own fuzzer
  use_tokenizer(tokenizer);
}

}  // namespace nybble::fuzz
