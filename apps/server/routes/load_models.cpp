#include <algorithm>
#include <filesystem>
#include <map>
#include <span>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/heap.h"
#include "base/paths.h"
#include "options/checks.h"
#include "options/memory_margins.h"
#include "server/routes/catalog.h"
#include "server/routes/routes.h"

namespace nybble::server {
namespace {

namespace fs = std::filesystem;

// The default cache holds so many clients at this length each.
constexpr int kUsualClients = 8;
constexpr int kUsualClientTokens = 4096;

struct Wanted {
  std::string name;  // empty if it was not given
  std::string source;
  LoadOptions options;
  ModelInfo plan;
  std::vector<std::string> warnings;
  std::size_t place = 0;  // among the models as they were given
};

bool is_encoder(const ModelInfo& info) { return info.kv_cache == "no"; }

std::size_t bytes_besides_cache(const ModelInfo& info) {
  return info.weight_bytes + info.scratch_bytes + kUnplannedBytes;
}

std::size_t total_bytes(const ModelInfo& info) {
  return bytes_besides_cache(info) + info.cache_bytes;
}

int usual_cache_tokens(int context) {
  return std::max(context, kUsualClients * std::min(context, kUsualClientTokens));
}

Wanted split_name(const std::string& word, const LoadOptions& options) {
  const std::size_t equals = word.find('=');
  if (equals == std::string::npos || is_present(word)) return {.source = word, .options = options};
  if (equals == 0 || equals + 1 == word.size()) {
    fail(ErrorKind::invalid_argument, "\"{}\" must be MODEL or NAME=MODEL", word);
  }
  return {.name = word.substr(0, equals), .source = word.substr(equals + 1), .options = options};
}

std::string default_name(const Wanted& wanted) {
  if (!is_present(wanted.source)) return wanted.source;  // a hub id
  std::error_code error;
  fs::path place = absolute_path(wanted.plan.folder, error).lexically_normal();
  if (!place.has_filename()) place = place.parent_path();
  if (!fs::is_directory(place, error)) return place.stem().string();
  // The hub's cache has models--OWNER--NAME/snapshots/COMMIT.
  constexpr std::string_view kCached = "models--";
  std::string repository = place.parent_path().parent_path().filename().string();
  if (!repository.starts_with(kCached)) return place.filename().string();
  repository.erase(0, kCached.size());
  const std::size_t dashes = repository.find("--");
  return dashes == std::string::npos ? repository : repository.replace(dashes, 2, "/");
}

// A model is planned several times, and its warnings are to be given once.
LoadOptions collecting_warnings(Wanted& wanted) {
  LoadOptions options = wanted.options;
  options.on_warning = [&warnings = wanted.warnings](std::string_view warning) {
    if (std::ranges::count(warnings, warning) == 0) warnings.emplace_back(warning);
  };
  return options;
}

void make_plan(Wanted& wanted) {
  wanted.warnings.clear();
  wanted.plan = Model::inspect(wanted.source, collecting_warnings(wanted));
}

// An option goes to the models that can take it. If none can, it goes to all, whose loads refuse
// it.
void assign_options(std::vector<Wanted>& models, const LoadOptions& options) {
  int generators = 0;
  bool towers = false;
  for (Wanted& wanted : models) {
    wanted.options = only(options, trait::kShared);
    make_plan(wanted);
    generators += is_encoder(wanted.plan) ? 0 : 1;
    towers = towers || wanted.plan.image_tokens > 0;
  }
  const std::ptrdiff_t takers = generators > 0 ? generators : std::ssize(models);
  if (const auto name = first_given(options, trait::kOneModel); !name.empty() && takers > 1) {
    fail(ErrorKind::invalid_argument,
         "the option {} belongs to one model, and {} could take it; apply it with `nybble "
         "convert`, and serve what that saves",
         name, takers);
  }
  for (Wanted& wanted : models) {
    if (is_encoder(wanted.plan) && generators > 0) continue;
    const bool lacks_tower = towers && wanted.plan.image_tokens == 0;
    wanted.options = lacks_tower ? without(options, trait::kVision) : options;
  }
}

// The first of `rest` gets what it must have, and if it has a cache, an even part of what is spare.
std::size_t share_of(std::span<const Wanted> rest, std::size_t budget, double spare_share) {
  std::size_t fixed = 0;
  std::size_t caches = 0;
  for (const Wanted& wanted : rest) {
    fixed += bytes_besides_cache(wanted.plan);
    caches += is_encoder(wanted.plan) ? 0 : 1;
  }
  if (fixed > budget) {
    if (rest.size() == 1) return budget;  // its own load says what would fit
    fail(ErrorKind::out_of_memory,
         "the models need {} MB of memory besides their caches, but only {} MB are available; "
         "serve fewer, or in a smaller low-bit type",
         fixed / 1'000'000, budget / 1'000'000);
  }
  const ModelInfo& own = rest.front().plan;
  const auto spare = static_cast<std::size_t>(spare_share * static_cast<double>(budget - fixed));
  return bytes_besides_cache(own) + spare / (is_encoder(own) ? 1 : caches);
}

// Unless the user sized the cache, it gets room for several clients, as far as `share` allows.
Model load_with_shared_cache(Wanted& wanted, std::size_t share) {
  LoadOptions options = collecting_warnings(wanted);
  const ModelInfo& plan = wanted.plan;
  if (options.cache_tokens == 0 && usual_cache_tokens(plan.context) > plan.context &&
      total_bytes(plan) <= share) {
    options.context = plan.context;
    options.cache_tokens = usual_cache_tokens(plan.context);
    options.fit_cache = true;
    options.max_memory = share;
  }
  return Model::load(wanted.source, options);
}

}  // namespace

std::vector<ServedModel> load_models(const std::vector<std::string>& models,
                                     const LoadOptions& options) {
  keep_heap_small();
  std::vector<Wanted> all;
  for (const std::string& word : models) all.push_back(split_name(word, options));
  const bool several = all.size() > 1;
  if (several) assign_options(all, options);
  std::vector<std::string> names;
  for (Wanted& wanted : all) {
    make_plan(wanted);
    if (wanted.name.empty()) wanted.name = default_name(wanted);
    wanted.place = names.size();
    names.push_back(wanted.name);
  }
  check_model_names(names);

  // The smallest caches go first, and leave to the others what they do not need of their shares.
  std::size_t budget = all.front().plan.memory_budget;
  std::ranges::sort(all, {}, [](const Wanted& wanted) {
    const ModelInfo& plan = wanted.plan;
    return plan.cache_bytes / plan.context * usual_cache_tokens(plan.context);
  });
  std::map<std::size_t, ServedModel> loaded;
  for (Wanted& wanted : all) {
    const std::size_t share = share_of(std::span(all).subspan(loaded.size()), budget,
                                       options.max_memory > 0 ? 1 : kShareOfFreeMemory);
    if (several) {
      wanted.options.max_memory = std::max<std::size_t>(share, 1);  // 0 would be no limit
      if (total_bytes(wanted.plan) > share) make_plan(wanted);
    }
    using Engine = decltype(ServedModel::engine);
    Engine engine = is_encoder(wanted.plan)
                        ? Engine(Encoder::load(wanted.source, collecting_warnings(wanted)))
                        : Engine(load_with_shared_cache(wanted, share));
    const ModelInfo& info =
        loaded.emplace(wanted.place, ServedModel{wanted.name, std::move(engine)})
            .first->second.info();
    budget -= std::min(budget, total_bytes(info));
    for (const std::string& warning : wanted.warnings) {
      if (options.on_warning) options.on_warning(fmt::format("{}: {}", wanted.name, warning));
    }
  }
  trim_heap();
  std::vector<ServedModel> served;
  for (auto& [place, model] : loaded) served.push_back(std::move(model));
  return served;
}

}  // namespace nybble::server
