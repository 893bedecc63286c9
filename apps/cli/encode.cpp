#include <fmt/format.h>

#include <chrono>
#include <sstream>

#include "commands.h"
#include "console/console.h"
#include "console/loading.h"
#include "text_input.h"

namespace nybble::cli {

// A reranker's one score is printed bare.
void encode(const EncodeArguments& arguments) {
  ProgressBar bar;
  const Encoder encoder = Encoder::load(arguments.model, reporting(arguments.load, bar));
  note(describe_loaded(encoder.info()));
  // An empty line is a text too, so that line n of the output belongs to line n of the input.
  std::vector<std::string> texts;
  std::istringstream input(read_input_text());
  for (std::string line; std::getline(input, line);) texts.push_back(line);
  const auto start = std::chrono::steady_clock::now();
  const Encoded result = arguments.query ? encoder.rerank(*arguments.query, texts, arguments.encode)
                                         : encoder.embed(texts, arguments.encode);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;

  const bool bare = arguments.query && result.width == 1;
  if (arguments.json) print("[");
  for (std::size_t index = 0; index < texts.size(); ++index) {
    const auto values = std::span(result.values).subspan(index * result.width, result.width);
    const char* end = !arguments.json ? "\n" : index + 1 < texts.size() ? "," : "";
    print(fmt::format("{}{}{}{}", bare ? "" : "[", fmt::join(values, ","), bare ? "" : "]", end));
  }
  if (arguments.json) print("]\n");
  if (result.truncated_texts > 0) {
    note(fmt::format("{} of the texts were cut to {} tokens", result.truncated_texts,
                     encoder.info().context));
  }
  if (result.windowed_texts > 0) {
    note(fmt::format("{} of the texts were longer than {} tokens, and were read in windows",
                     result.windowed_texts, encoder.info().context));
  }
  note(
      fmt::format("{} texts, {} tokens in {:.3f} s", texts.size(), result.tokens, elapsed.count()));
}

}  // namespace nybble::cli
