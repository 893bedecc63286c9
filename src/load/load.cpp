#include "load/load.h"

#include <chrono>
#include <optional>
#include <utility>

#include "base/error.h"
#include "load/divergence.h"
#include "load/locate.h"

namespace nybble {
namespace {

// Runs `work`, and makes `files` watch every file that it maps.
template <typename Work>
auto while_watching(const FileWatch& files, const Work& work) {
  std::optional<decltype(work())> result;
  files.mapping([&] { result.emplace(work()); });
  return std::move(result).value();
}

Draft read_named_draft(ReadModel& model, const std::string& name, const LoadSettings& settings) {
  const auto pass_on = [&](std::string_view message) {
    settings.reporter.warn(fmt::format("for the draft model, {}", message));
  };
  const LoadSettings own{.devices = DeviceRequest::on_cpu(settings.devices.pool),
                         .reporter = {settings.reporter.on_progress, pass_on}};
  try {
    const auto before = std::chrono::steady_clock::now();
    const std::filesystem::path place = locate_model(name, Needs::weights, own.reporter);
    model.started += std::chrono::steady_clock::now() - before;
    ReadModel draft = read_files({place}, Use::generate, own);
    check_draft(model.graph(), model.tokenizer.get().vocabulary(), draft.graph(),
                draft.tokenizer.get().vocabulary());
    return {.name = name,
            .graph = std::move(draft.network.decoder),
            .longest_context = draft.network.trained_context};
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::cancelled) throw;
    fail(error.kind(), "the draft model {} cannot be used: {}", name, error.what());
  }
}

RunPlan plan_with_draft(ReadModel model, const LoadSettings& settings) {
  const Source& source = settings.source;
  if (source.draft_is_copy) model.draft = draft_copy(model.graph(), model.network.trained_context);
  if (!source.draft.empty()) model.draft = read_named_draft(model, source.draft, settings);
  return plan_run(std::move(model), settings);
}

}  // namespace

RunPlan plan_model(const std::string& name, Use use, const LoadSettings& settings) {
  const Needs needs = settings.source.mmproj.empty() ? Needs::weights : Needs::text_weights;
  const auto adapter = locate_adapter(settings.source.adapter, settings.reporter);
  const auto place = locate_model(name, needs, settings.reporter);
  return plan_with_draft(read_files({place, adapter}, use, settings), settings);
}

std::shared_ptr<Model::State> load_model(const std::string& name, const LoadSettings& settings) {
  const FileWatch files;
  return while_watching(files, [&] {
    return compile_model(plan_model(name, Use::generate, settings), settings, files);
  });
}

std::shared_ptr<Encoder::State> load_encoder(const std::string& name,
                                             const LoadSettings& settings) {
  const FileWatch files;
  return while_watching(files, [&] {
    return compile_encoder(plan_model(name, Use::encode, settings), settings.reporter, files);
  });
}

std::shared_ptr<Model::State> load_model(const Config& config, Tensors tensors,
                                         const LoadSettings& settings) {
  const auto adapter = locate_adapter(settings.source.adapter, settings.reporter);
  ReadModel model = read_tensors(config, std::move(tensors), adapter, settings);
  return compile_model(plan_with_draft(std::move(model), settings), settings, {});
}

std::shared_ptr<Model::State> reload_model(const Model::State& loaded,
                                           const LoadSettings& settings) {
  // A vision tower that has seen no image yet may have to be read from its files.
  std::optional<ReadModel> model;
  loaded.files.reading([&] { model = read_again(loaded.model, settings); });
  return recompile_model(plan_run(std::move(model).value(), settings), loaded, settings.reporter);
}

ModelInfo convert_model(const std::string& name, const std::filesystem::path& folder,
                        const LoadSettings& settings, bool measures_divergence) {
  check_not_source(folder, name);
  check_replaceable(folder);
  const FileWatch files;
  const RunPlan plan = while_watching(files, [&] { return plan_model(name, Use::any, settings); });
  const ReadModel& model = plan.model;
  check_not_source(folder, model.info.folder);
  ModelInfo info = plan.full_info(settings.reporter);

  std::optional<DivergenceProbe> probe;
  const text::Tokenizer* tokenizer = model.tokenizer.get().vocabulary();
  if (measures_divergence && tokenizer != nullptr && !model.network.encoder) {
    probe.emplace(model.network, *tokenizer, plan.devices.pool, settings.reporter);
  }
  calibrate_if_asked(model, settings);
  if (probe) info.kl_divergence = probe->measure();

  write_model(model, settings.source.chat_template, folder, files, *plan.devices.pool,
              settings.reporter);
  info.folder = folder;
  info.load_seconds = model.seconds_so_far();
  return info;
}

}  // namespace nybble
