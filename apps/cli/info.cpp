#include <fmt/core.h>

#include <filesystem>

#include "commands.h"
#include "console/console.h"
#include "console/loading.h"
#include "json_forms.h"

namespace nybble::cli {
namespace {

std::string format_count(std::uint64_t count) {
  const auto value = static_cast<double>(count);
  if (value >= 1e9) return fmt::format("{:.2f} billion", value / 1e9);
  if (value >= 1e6) return fmt::format("{:.1f} million", value / 1e6);
  return std::to_string(count);
}

std::string describe(const ModelInfo& model) {
  std::string text;
  const auto row = [&](std::string_view name, const std::string& value) {
    text += fmt::format("{:<12}{}\n", name, value);
  };
  row("family", model.family);
  row(std::filesystem::is_directory(model.folder) ? "folder" : "file", model.folder.string());
  row("parameters", format_count(model.parameters));
  row("shape", fmt::format("{} layers, {} wide, vocabulary of {}", model.layers, model.hidden_size,
                           model.vocabulary));
  row("type", describe_type(model));
  row("context", fmt::format("{} tokens (trained for {})", model.context, model.trained_context));
  if (model.image_tokens > 0) {
    row("images",
        fmt::format("up to {} tokens each; {}", model.image_tokens, describe_tower(model)));
  }
  if (!model.draft.empty()) row("draft", model.draft);
  row("memory",
      fmt::format("{} = weights {} + {} cache {} + scratch {}",
                  format_bytes(model.weight_bytes + model.cache_bytes + model.scratch_bytes),
                  format_bytes(model.weight_bytes), model.kv_cache, format_bytes(model.cache_bytes),
                  format_bytes(model.scratch_bytes)));
  row("budget", format_bytes(model.memory_budget));
  row("runs on", describe_devices(model));
  if (!model.device_reason.empty()) row("because", model.device_reason);
  return text;
}

}  // namespace

void info(const ModelArguments& arguments) {
  ProgressBar bar;
  const ModelInfo model = Model::inspect(arguments.model, reporting(arguments.load, bar));
  print(arguments.json ? info_json(model) : describe(model));
}

}  // namespace nybble::cli
