#include "rounding/low_bit.h"

#include <algorithm>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/error.h"
#include "checkpoint/checkpoint.h"
#include "rounding/low_bit_recipes.h"

namespace nybble {
namespace {

// Whether an entry of keep_float is part of the path of this matrix's module.
bool path_contains(std::string_view tensor, std::string_view part) {
  return tensor.substr(0, tensor.rfind(".weight")).find(part) != std::string_view::npos;
}

bool is_named_by(const Graph& graph, const Weight& weight, std::string_view part) {
  return path_contains(weight.name(), part) ||
         (weight.same_as(output_head(graph)) && path_contains("lm_head", part));
}

// Whether the head holds over an eighth of the weights. In 6 bits, such a head would take the
// model past 4.75 bits per weight.
bool has_large_head(const Graph& graph) {
  const auto size = [](const Weight& weight) { return 1.0 * weight.rows() * weight.columns(); };
  double all = 0;
  for (const Weight& weight : graph.weights()) all += size(weight);
  return 8 * size(output_head(graph)) > all;
}

// The head gets more bits, since its errors reach the logits directly. If its outlier columns are
// kept in floats, it needs one bit less, which is about what those columns cost.
Encoding automatic_head(const Graph& graph, const WeightSettings& settings) {
  if (settings.mixed_precision) return Encoding::sym_int8;
  if (settings.low_bit.recipe == Recipe::four_bits && has_large_head(graph))
    return Encoding::sym_int5;
  return std::ranges::any_of(graph.weights(), is_outlier_weight) ? Encoding::sym_int5
                                                                 : Encoding::sym_int6;
}

// A file in 4 bits or fewer has some wider matrices too, and rounding those again would save
// little.
bool keeps_stored_types(const Graph& graph, const WeightSettings& settings) {
  const auto is_narrow = [&](const Weight& weight) {
    const std::optional<Encoding> stored = weight.stored_encoding();
    return stored && code_bits(stored->codes) <= 4 && !weight.same_as(graph.token_table());
  };
  return settings.low_bit.recipe != Recipe::four_bits ||
         std::ranges::any_of(graph.weights(), is_narrow);
}

Encoding mixed_precision_head(const Weight& head, Encoding encoding, const Reporter& reporter) {
  const auto is_coarse = [](Encoding e) { return code_bits(e.codes) < 6; };
  const std::optional<Encoding> stored = head.stored_encoding();
  if (!is_coarse(encoding)) return encoding;
  if (!stored || !is_coarse(*stored))
    return stored && is_quantized(*stored) ? *stored : Encoding::sym_int8;
  reporter.warn(
      fmt::format("mixed precision needs the original model: this one's head is in {} bits",
                  code_bits(stored->codes)));
  return encoding;
}

void choose_for_embedding(const Graph& graph, const WeightSettings& settings,
                          const Reporter& reporter) {
  if (!settings.disk_embedding && !settings.embedding) return;
  const Weight& table = graph.token_table();
  if (table.same_as(output_head(graph))) {
    reporter.warn(
        fmt::format("the embedding {}: it is also this model's output head, so it takes no "
                    "memory of its own",
                    settings.disk_embedding ? "is not left on disk" : "gets no type of its own"));
  } else if (settings.disk_embedding) {
    table.set_encoding(table.source()->encoding());
    table.leave_on_disk();
  } else if (!settings.embedding->automatic()) {
    table.set_encoding(named_encoding(table, *settings.embedding, 0));
  }
}

}  // namespace

const Weight& output_head(const Graph& graph) {
  const auto last = std::find_if(graph.nodes.rbegin(), graph.nodes.rend(), [](const Node& node) {
    return std::holds_alternative<Linear>(node.op);
  });
  return std::get<Linear>(last->op).weight;
}

void check_keep_float(const Graph& graph, const std::vector<Weight>& tower_weights,
                      const WeightSettings& settings, const Reporter& reporter) {
  for (const std::string& part : settings.keep_float) {
    if (part.empty()) {
      fail(ErrorKind::invalid_argument,
           "a module to keep in floats has an empty name; give part of a path, such as lm_head");
    }
    std::vector<Weight> named = graph.weights();
    named.insert(named.end(), tower_weights.begin(), tower_weights.end());
    std::erase_if(named, [&](const Weight& weight) { return !is_named_by(graph, weight, part); });
    if (named.empty()) {
      reporter.warn(fmt::format(
          "no matrix is kept in floats for \"{}\": no module's path contains it", part));
    } else if (std::ranges::any_of(named, [](auto& w) { return is_quantized(w.encoding()); })) {
      reporter.warn(
          fmt::format("keeping \"{}\" in floats needs the original model: this one was "
                      "saved with it quantized",
                      part));
    }
  }
}

void choose_encodings(const Graph& graph, const WeightSettings& settings,
                      const Reporter& reporter) {
  const LowBit& type = settings.low_bit;
  const auto favoured = favoured_matrices(graph, output_head(graph), type.recipe);
  const Weight* positions = position_table(graph);
  const bool keeps_stored = keeps_stored_types(graph, settings);
  bool rounds_any = false;
  bool keeps_any = false;
  for (const Weight& weight : graph.weights()) {
    if (positions != nullptr && weight.same_as(*positions)) continue;
    if (!settings.exact() && std::ranges::any_of(settings.keep_float, [&](const auto& part) {
          return is_named_by(graph, weight, part);
        })) {
      continue;
    }
    const bool head = weight.same_as(output_head(graph));
    const std::optional<Encoding> kept = keeps_stored ? weight.stored_encoding() : std::nullopt;
    const Encoding usual = head ? automatic_head(graph, settings) : Encoding::sym_int4;
    Encoding encoding = type.automatic() ? kept.value_or(in_groups(usual, settings.group_size))
                                         : named_encoding(weight, type, settings.group_size);
    if (favoured.contains(weight.name())) encoding = favoured.at(weight.name());
    if (head && settings.mixed_precision)
      encoding = mixed_precision_head(weight, encoding, reporter);
    if (is_outlier_weight(weight) && is_quantized(encoding)) encoding = Encoding::fp16;
    (kept ? keeps_any : rounds_any) = true;
    weight.set_encoding(encoding);
  }
  for (const Node& node : graph.nodes) {
    const auto* linear = std::get_if<Linear>(&node.op);
    if (linear != nullptr && linear->keeps_floats && is_quantized(linear->weight.encoding())) {
      linear->weight.set_encoding(linear->weight.source()->encoding());
    }
  }
  choose_for_embedding(graph, settings, reporter);
  if (settings.group_size != 0 && type.automatic() && keeps_any) {
    reporter.warn(
        fmt::format("the group size is {}: this model is quantized already, and auto keeps it",
                    rounds_any ? "applied only to the matrices in floats" : "not applied"));
  }
}

Encoding choose_encodings(const models::Tower& tower, const WeightSettings& settings) {
  const Encoding usual = in_groups(Encoding::sym_int8, settings.group_size);
  Encoding coarsest = Encoding::f32;
  for (const models::Tower::Stage& stage : tower.stages) {
    for (const Node& node : stage.graph.nodes) {
      const auto* linear = std::get_if<Linear>(&node.op);
      if (linear == nullptr) continue;
      const Weight& weight = linear->weight;
      const bool kept = linear->keeps_floats || is_outlier_weight(weight) ||
                        std::ranges::any_of(settings.keep_float, [&](const std::string& part) {
                          return path_contains(weight.name(), part);
                        });
      if (!kept || settings.exact()) {
        weight.set_encoding(settings.low_bit.automatic()
                                ? weight.stored_encoding().value_or(usual)
                                : named_encoding(weight, settings.low_bit, settings.group_size));
      }
      if (bits_per_weight(weight.encoding()) < bits_per_weight(coarsest))
        coarsest = weight.encoding();
    }
  }
  return coarsest;
}

Encoding main_encoding(const Graph& graph) {
  std::optional<Encoding> coarsest;
  for (const Node& node : graph.nodes) {
    for_each_weight(node.op, [&](const Weight& weight, WeightUse use) {
      if (use.kind != WeightUse::Kind::dense) return;
      const Encoding encoding = weight.encoding();
      if (!coarsest || bits_per_weight(encoding) < bits_per_weight(*coarsest)) coarsest = encoding;
    });
  }
  return coarsest.value_or(graph.token_table().encoding());
}

const Weight* position_table(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    const auto* embed = std::get_if<Embed>(&node.op);
    if (embed != nullptr && embed->index == Embed::Index::position) return &embed->table;
  }
  return nullptr;
}

}  // namespace nybble
