#include "load/read.h"

#include <algorithm>
#include <iterator>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/paths.h"
#include "checkpoint/adapter.h"
#include "checkpoint/folder.h"
#include "load/generation_settings.h"
#include "load/locate.h"
#include "load/read_tokenizer.h"
#include "model_files/gguf_names.h"
#include "models/registry.h"
#include "rounding/lora.h"
#include "rounding/low_bit.h"
#include "rounding/recipe.h"

namespace nybble {
namespace {

namespace fs = std::filesystem;

void check_use(const Config& config, Use use) {
  const models::Family& family = models::find_family(config);
  if (use == Use::generate && family.encoder) {
    fail(ErrorKind::unsupported,
         "{} is an encoder, which generates no text; use `nybble embed` or `nybble rerank`, or "
         "load it as an encoder",
         family.name);
  }
  if (use == Use::encode && !family.encoder) {
    fail(ErrorKind::unsupported,
         "{} is a family that generates text; embeddings and reranking need an encoder, such as "
         "sentence-transformers/all-MiniLM-L6-v2",
         family.name);
  }
}

void refuse_inapplicable_options(const ReadModel& model, const LoadSettings& settings) {
  if (!model.vision_settings && !settings.vision_option.empty()) {
    fail(ErrorKind::invalid_argument, "{} is for a vision model, and this {} model has no tower",
         settings.vision_option == "vision_device" ? "the vision device" : settings.vision_option,
         model.info.family);
  }
  if (model.network.encoder && !settings.decoder_option.empty()) {
    fail(ErrorKind::invalid_argument,
         "the option {} is for models that generate, and {} is an encoder; leave it out",
         settings.decoder_option, model.info.family);
  }
}

// The key under which compiled graphs and timings of a model are cached. It changes when the
// model's files or its encodings do. Reads no weight.
std::string model_identity(const fs::path& folder, const Graph& graph, const fs::path& adapter) {
  std::error_code ignored;
  std::set<fs::path> files;
  if (fs::is_regular_file(folder, ignored)) {
    for (const std::string& part : gguf::part_names(folder.string())) files.insert(part);
  }
  for (const fs::path& place : {folder, adapter}) {
    for (const fs::path& file : entries_of(place)) {
      const std::string name = file.filename().string();
      for (const char* ending : {".safetensors", ".bin", ".pt", ".pth", "config.json"}) {
        if (name.ends_with(ending)) files.insert(file);
      }
    }
  }
  std::string identity = fmt::format("{} {} {}", real_path(folder, ignored).string(),
                                     encoding_name(main_encoding(graph)), graph.weight_bytes());
  if (!adapter.empty()) identity += " " + real_path(adapter, ignored).string();
  for (const fs::path& file : files) {
    identity += fmt::format(" {}@{}", size_on_disk(file).value_or(0),
                            fs::last_write_time(file, ignored).time_since_epoch().count());
  }
  return identity;
}

void describe_weights(ReadModel& model) {
  const Graph& graph = model.graph();
  ModelInfo& info = model.info;
  std::size_t bytes = 0;
  for (const Weight& weight : model.weights()) {
    if (!is_outlier_weight(weight)) {
      info.parameters += static_cast<std::uint64_t>(weight.rows()) * weight.columns();
    }
    bytes += weight.packed_bytes();
  }
  info.bits_per_weight = 8 * static_cast<double>(bytes) / static_cast<double>(info.parameters);
  for (const auto& [name, values] : model.vectors) info.parameters += values.size();
  info.low_bit = encoding_name(main_encoding(graph));
  info.layers = model.network.layers;
  info.hidden_size = graph.token_table().columns();
  info.vocabulary = model.network.encoder ? graph.token_table().rows() : graph.output_width();
  info.trained_context = model.network.trained_context;
}

// Gathers the tensors of the vision tower and the adapter, and builds the graphs from them all.
ReadModel build_model(const ModelPaths& paths, const Config& config, Tensors tensors,
                      const LoadSettings& settings, std::chrono::steady_clock::time_point started) {
  const Reporter& reporter = settings.reporter;
  const fs::path& place = paths.model;
  ReadModel model{.started = started, .config = config, .info = {.folder = place}};
  const auto fetch = [&](const std::string& id) { return fetch_repository(id, reporter); };
  model.vision_settings =
      gather_vision({place, settings.source.mmproj, fetch}, config, tensors, reporter);
  apply_adapter(paths.adapter, config, tensors);
  Checkpoint checkpoint(config, std::move(tensors),
                        place.empty() ? "the model in memory" : place.string());

  model.info.family = models::find_family(config).name;
  read_generation_settings(model.info, config, reporter);

  model.network = models::build_network(checkpoint, [&](const models::Network& network) {
    if (!model.vision_settings) return;
    model.tower = read_tower(*model.vision_settings, checkpoint, network.decoder,
                             settings.image_tokens, settings.weights, reporter);
    model.image_tokens = settings.image_tokens;
    const fs::path& origin = model.vision_settings->origin;
    model.tower_identity =
        model_identity(origin.empty() ? place : origin, network.decoder, paths.adapter);
  });
  refuse_inapplicable_options(model, settings);
  const RoundingTarget target{
      .is_encoder = model.network.encoder.has_value(),
      .takes_transforms = settings.devices.decode->capabilities().takes_transforms,
      .tower_weights = model.tower ? model.tower->tower->weights() : std::vector<Weight>()};
  plan_rounding(model.network.main_graph(), checkpoint, target, settings.weights, reporter);
  model.vectors = checkpoint.used_vectors();
  describe_weights(model);
  if (model.network.encoder) model.sentence_modules.emplace(place, config, model.info.hidden_size);

  // Taken now, since the files may have changed by the time a reload needs it.
  model.identity =
      model_identity(place, model.graph(), paths.adapter) + settings.weights.identity();
  model.tokenizer = std::async(std::launch::async | std::launch::deferred, read_optional_tokenizer,
                               place, settings.source.chat_template);
  return model;
}

// The tower's tensors as a saved model would have them. The matrices are shared, not copied.
Tensors packed_tower_tensors(const ReadModel& model, const models::Tower& tower, ThreadPool& pool) {
  Tensors tensors;
  Weight::allocate_together(tower.weights());
  for (const Weight& weight : tower.weights()) {
    tensors[weight.name()] = {
        .type = "U8",
        .shape = {static_cast<std::size_t>(weight.rows()),
                  static_cast<std::size_t>(weight.columns())},
        .packed = weight.encoding(),
        .source = rows_of(weight.pack(pool), {.owner = std::make_shared<Weight>(weight)})};
  }
  for (const auto& [name, values] : model.vectors) {
    tensors[name] = {
        .type = "F32", .shape = {values.size()}, .bytes = std::as_bytes(std::span(values))};
  }
  return tensors;
}

}  // namespace

std::vector<Weight> ReadModel::weights() const {
  std::vector<Weight> all = graph().weights();
  if (tower) std::ranges::copy(tower->tower->weights(), std::back_inserter(all));
  return all;
}

double ReadModel::seconds_so_far() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count();
}

ReadModel read_files(const ModelPaths& paths, Use use, const LoadSettings& settings) {
  const auto started = std::chrono::steady_clock::now();
  const Config stated = read_model_config(paths.model);
  check_use(stated, use);  // a better complaint than one about the weights' format
  auto [config, tensors] = read_model(paths.model, stated);
  // transformers would apply it.
  if (paths.adapter.empty() && is_present(paths.model / kAdapterSettingsFile)) {
    settings.reporter.warn(fmt::format(
        "{} holds an adapter too, which is not applied; to apply it, give that folder as --lora",
        paths.model.string()));
  }
  return build_model(paths, config, std::move(tensors), settings, started);
}

ReadModel read_tensors(const Config& config, Tensors tensors, const fs::path& adapter,
                       const LoadSettings& settings) {
  check_use(config, Use::generate);
  return build_model({.adapter = adapter}, config, std::move(tensors), settings,
                     std::chrono::steady_clock::now());
}

ReadModel read_again(ReadModel loaded, const LoadSettings& settings) {
  loaded.started = std::chrono::steady_clock::now();
  refuse_inapplicable_options(loaded, settings);
  if (loaded.tower && loaded.vision_settings && loaded.image_tokens != settings.image_tokens) {
    const Checkpoint packed(
        loaded.config, packed_tower_tensors(loaded, *loaded.tower->tower, *settings.devices.pool),
        "the loaded model");
    loaded.tower = read_tower(*loaded.vision_settings, packed, loaded.graph(),
                              settings.image_tokens, {}, settings.reporter);
    loaded.image_tokens = settings.image_tokens;
  }
  return loaded;
}

}  // namespace nybble
