#include <fmt/core.h>

#include <string>

#include "base/error.h"
#include "base/terminal.h"
#include "commands.h"
#include "console/console.h"
#include "console/loading.h"
#include "json_forms.h"
#include "text_input.h"

namespace nybble::cli {
namespace {

// Empty if the model is to write its own.
std::string read_calibration_text(const ConvertArguments& arguments) {
  const std::filesystem::path& file = arguments.calibration_file;
  if (file.empty()) {
    std::string piped = arguments.load.calibrate && !arguments.no_stdin ? read_piped_text() : "";
    if (!piped.empty()) note("calibrating on the text from standard input");
    return piped;
  }
  std::string text = read_file_text(file);
  if (text.empty()) {
    fail(ErrorKind::invalid_argument,
         "{} is empty; give --calibrate some text, or no file and the model writes its own",
         file.string());
  }
  return text;
}

std::string describe_saved(const ModelInfo& saved) {
  std::string text =
      fmt::format("Saved {} in {}, {} of weights, to {}\n", saved.family, describe_type(saved),
                  format_bytes(saved.weight_bytes), saved.folder.string());
  if (saved.kl_divergence) {
    text += fmt::format("KL divergence from the original: about {:.2g} nats per token\n",
                        *saved.kl_divergence);
  }
  return text;
}

}  // namespace

void convert(const ConvertArguments& arguments) {
  LoadOptions options = arguments.load;
  options.calibration_text = read_calibration_text(arguments);
  // Ctrl-C becomes an error from the progress callback, so the unfinished folder is removed.
  const InterruptGuard guard;
  ProgressBar bar;
  const ModelInfo saved =
      Model::convert(arguments.model, arguments.folder, reporting(options, bar));
  print(arguments.json ? info_json(saved) : describe_saved(saved));
}

}  // namespace nybble::cli
