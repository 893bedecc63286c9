#include "rounding/lora.h"

#include <map>
#include <optional>
#include <string>
#include <system_error>
#include <utility>
#include <variant>
#include <vector>

#include "base/error.h"
#include "base/text_file.h"
#include "checkpoint/adapter.h"
#include "checkpoint/low_rank.h"
#include "hub/hub.h"
#include "load/locate.h"
#include "options/callbacks.h"
#include "tokenizer/pattern.h"

namespace nybble {
namespace {

namespace fs = std::filesystem;

// A table is looked up, not multiplied, so its change goes into it.
void merge_into_table(const Weight& table, Checkpoint& checkpoint, const LoadOptions& options) {
  const std::optional<Checkpoint::LowRank> change = checkpoint.low_rank(table);
  if (!change) return;
  const bool quantized = is_quantized(table.encoding());
  const Encoding encoding = quantized ? Encoding::sym_int8 : table.encoding();
  if (quantized) {
    warn(options, fmt::format("the adapter changes the quantized table {}, which is therefore "
                              "requantized to {}; the original model may give better results",
                              table.name(), encoding_name(encoding)));
  }
  table.set_source(changed_rows(table.source(), {change->up.source(), change->down.source()}));
  table.set_encoding(encoding);
}

void refuse_changed_experts(const Experts& mixture, Checkpoint& checkpoint) {
  for (const Expert& expert : mixture.experts) {
    for (const Weight* weight : {&expert.gate, &expert.up, &expert.down}) {
      if (!checkpoint.low_rank(*weight)) continue;
      fail(ErrorKind::unsupported,
           "the adapter changes {}, a quantized expert; apply it to the model's original weights",
           weight->name());
    }
  }
}

}  // namespace

fs::path locate_adapter(const LoadOptions& options) {
  const fs::path& path = options.lora;
  std::error_code error;
  if (path.empty() || fs::is_directory(path, error)) return path;
  if (fs::exists(path, error)) return path.has_parent_path() ? path.parent_path() : ".";
  if (!hub::is_model_id(path.generic_string())) {
    fail(ErrorKind::not_found,
         "the adapter {} does not exist; name its folder or its Hugging Face id", path.string());
  }
  return fetch_repository(path.generic_string(), options);
}

void apply_adapter(const fs::path& adapter, const Config& config, Tensors& tensors) {
  if (adapter.empty()) return;
  std::map<std::string, text::Pattern> compiled;
  add_adapter(adapter, config, tensors, [&](const std::string& pattern, const std::string& module) {
    if (find_invalid_utf8(module) != std::string_view::npos) return false;
    std::vector<text::ByteRange> matches;
    compiled.try_emplace(pattern, text::PatternSpec{.text = pattern, .is_regex = true})
        .first->second.find_all(module, matches);
    return !matches.empty();
  });
}

void warn_of_unused_adapter(const fs::path& folder, const LoadOptions& options) {
  std::error_code error;
  if (!options.lora.empty() || !fs::exists(folder / kAdapterSettingsFile, error)) return;
  warn(options,
       fmt::format(
           "{} holds an adapter too, which is not applied; to apply it, give that folder as --lora",
           folder.string()));
}

void add_low_rank_products(Graph& graph, Checkpoint& checkpoint, const LoadOptions& options) {
  std::vector<Node> nodes;
  std::vector<ValueId> moved;  // each old value's new id
  const auto append = [&](Node node) {
    nodes.push_back(std::move(node));
    return static_cast<ValueId>(nodes.size()) - 1;
  };
  for (Node& node : graph.nodes) {
    for (ValueId& input : node.inputs) input = moved[input];
    if (const auto* mixture = std::get_if<Experts>(&node.op)) {
      refuse_changed_experts(*mixture, checkpoint);
    } else if (const auto* embed = std::get_if<Embed>(&node.op)) {
      merge_into_table(embed->table, checkpoint, options);
    }
    const auto* linear = std::get_if<Linear>(&node.op);
    const auto change = linear != nullptr ? checkpoint.low_rank(linear->weight) : std::nullopt;
    if (!change) {
      moved.push_back(append(std::move(node)));
      continue;
    }
    const Encoding encoding =
        linear->weight.encoding() == Encoding::f32 ? Encoding::f32 : Encoding::fp16;
    const int width = node.width;
    const bool picked = node.picked;
    ValueId extra = node.inputs.front();
    for (const Weight& factor : {change->down, change->up}) {
      factor.set_encoding(encoding);
      extra =
          append({Linear{.weight = factor, .keeps_floats = true}, {extra}, factor.rows(), picked});
    }
    // The matrix's own product comes last, since the last one of a graph is taken for its head.
    const ValueId own = append(std::move(node));
    moved.push_back(append({Add{}, {extra, own}, width, picked}));
  }
  graph.nodes = std::move(nodes);
}

void add_low_rank_products(models::Tower& tower, Checkpoint& checkpoint,
                           const LoadOptions& options) {
  for (models::Tower::Stage& stage : tower.stages)
    add_low_rank_products(stage.graph, checkpoint, options);
  if (tower.positions) merge_into_table(*tower.positions, checkpoint, options);
}

}  // namespace nybble
