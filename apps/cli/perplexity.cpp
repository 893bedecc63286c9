#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "commands.h"
#include "console/console.h"
#include "console/loading.h"
#include "json_forms.h"
#include "nybble/measure.h"
#include "nybble/placement.h"
#include "text_input.h"

namespace nybble::cli {
namespace {

std::string describe(int window, const Perplexity& result) {
  std::string text = fmt::format("perplexity            {:.4f} ({} tokens, in windows of {})\n",
                                 result.perplexity, result.scored_tokens, window);
  if (result.reference_perplexity && result.kl_divergence && result.top1_agreement) {
    text += fmt::format(
        "reference perplexity  {:.4f}\n"
        "KL divergence         {:.6f} nats per token\n"
        "top-1 agreement       {:.2f}%\n",
        *result.reference_perplexity, *result.kl_divergence, 100 * *result.top1_agreement);
  }
  return text;
}

}  // namespace

void perplexity(const PerplexityArguments& arguments) {
  const std::string text = read_file_text(arguments.text);
  const Model model = load_model(arguments.model, arguments.load);
  // One figure should not come half from the CPU and half from a device that loaded meanwhile.
  if (!is_cpu(model.info().prefill_device)) settle_placement(model);
  PerplexityOptions options;
  options.window = arguments.load.context > 0 ? model.info().context
                                              : std::min(options.window, model.info().context);

  std::optional<Model> reference;
  if (arguments.against) {
    reference = load_model(*arguments.against, {.low_bit = "f32",
                                                .device = "cpu",
                                                .threads = arguments.load.threads,
                                                .context = options.window});
    options.reference = &*reference;
  }

  ProgressBar bar;
  options.on_progress = [&](std::size_t done, std::size_t total) {
    bar.show("scoring", done, total, fmt::format("{} of {} tokens", done, total));
  };
  const Perplexity result = measure_perplexity(model, text, options);
  print(arguments.json ? perplexity_json(model.info(), options.window, result)
                       : describe(options.window, result));
}

}  // namespace nybble::cli
