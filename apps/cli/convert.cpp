#include <fmt/core.h>

#include <string>

#include "base/error.h"
#include "base/terminal.h"
#include "base/text_file.h"
#include "commands.h"
#include "console.h"
#include "json_forms.h"
#include "line_ends.h"
#include "loading.h"

namespace nybble::cli {
namespace {

LoadOptions with_calibration_text(LoadOptions options, const std::filesystem::path& file) {
  if (file.empty()) return options;
  options.calibration_text = with_plain_line_ends(read_text_file(file));
  if (options.calibration_text.empty()) {
    fail(ErrorKind::invalid_argument,
         "{} is empty; give --calibrate some text, or no file and the model writes its own",
         file.string());
  }
  return options;
}

std::string describe_saved(const ModelInfo& saved) {
  std::string text =
      fmt::format("Saved {} in {}, {} of weights, to {}\n", saved.family, describe_type(saved),
                  format_bytes(static_cast<double>(saved.weight_bytes)), saved.folder.string());
  if (saved.kl_divergence) {
    text += fmt::format("KL divergence from the original: about {:.2g} nats per token\n",
                        *saved.kl_divergence);
  }
  return text;
}

}  // namespace

void convert(const ConvertArguments& arguments) {
  // Ctrl-C becomes an error from the progress callback, so the unfinished folder is removed.
  const InterruptGuard guard;
  ProgressBar bar;
  const LoadOptions options = with_calibration_text(arguments.load, arguments.calibration_file);
  const ModelInfo saved =
      Model::convert(arguments.model, arguments.folder, reporting(options, bar));
  print(arguments.json ? info_json(saved) : describe_saved(saved));
}

}  // namespace nybble::cli
