#include "rounding/low_bit.h"

#include <algorithm>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/error.h"
#include "checkpoint/checkpoint.h"
#include "options/callbacks.h"
#include "rounding/low_bit_names.h"
#include "rounding/low_bit_recipes.h"

namespace nybble {
namespace {

bool is_named_by(const Graph& graph, const Weight& weight, std::string_view part) {
  return path_contains(weight.name(), part) ||
         (weight.same_as(output_head(graph)) && path_contains("lm_head", part));
}

// Whether it holds over an eighth of the weights. In 6 bits, it then takes the model past 4.75.
bool has_large_head(const Graph& graph) {
  const auto size = [](const Weight& weight) { return 1.0 * weight.rows() * weight.columns(); };
  double all = 0;
  for (const Weight& weight : graph.weights()) all += size(weight);
  return 8 * size(output_head(graph)) > all;
}

// Its errors reach the logits undamped. Outlier columns in floats take the worst of them away, and
// cost about the bit that is saved.
Encoding automatic_head(const Graph& graph, const LoadOptions& options) {
  if (options.mixed_precision) return Encoding::sym_int8;
  if (options.low_bit == kFourBits && has_large_head(graph)) return Encoding::sym_int5;
  return std::ranges::any_of(graph.weights(), is_outlier_weight) ? Encoding::sym_int5
                                                                 : Encoding::sym_int6;
}

// A file in 4 bits or fewer has some wider matrices too, and rounding those again would save
// little.
bool keeps_stored_types(const Graph& graph, const LoadOptions& options) {
  const auto is_narrow = [&](const Weight& weight) {
    const std::optional<Encoding> stored = weight.stored_encoding();
    return stored && code_bits(stored->codes) <= 4 && !weight.same_as(graph.token_table());
  };
  return options.low_bit != kFourBits || std::ranges::any_of(graph.weights(), is_narrow);
}

Encoding mixed_precision_head(const Weight& head, Encoding encoding, const LoadOptions& options) {
  const auto is_coarse = [](Encoding e) { return code_bits(e.codes) < 6; };
  const std::optional<Encoding> stored = head.stored_encoding();
  if (!is_coarse(encoding)) return encoding;
  if (!stored || !is_coarse(*stored))
    return stored && is_quantized(*stored) ? *stored : Encoding::sym_int8;
  warn(options,
       fmt::format("mixed precision needs the original model: this one's head is in {} bits",
                   code_bits(stored->codes)));
  return encoding;
}

void choose_for_embedding(const Graph& graph, const LoadOptions& options) {
  if (!options.disk_embedding && options.embedding_low_bit.empty()) return;
  const Weight& table = graph.token_table();
  if (table.same_as(output_head(graph))) {
    warn(options,
         fmt::format("the embedding {}: it is also this model's output head, so it takes no "
                     "memory of its own",
                     options.disk_embedding ? "is not left on disk" : "gets no type of its own"));
  } else if (options.disk_embedding) {
    table.set_encoding(table.source()->encoding());
    table.leave_on_disk();
  } else if (const auto type = find_low_bit(options.embedding_low_bit)) {
    table.set_encoding(named_encoding(table, *type, 0));
  }
}

}  // namespace

const Weight& output_head(const Graph& graph) {
  const auto last = std::find_if(graph.nodes.rbegin(), graph.nodes.rend(), [](const Node& node) {
    return std::holds_alternative<Linear>(node.op);
  });
  return std::get<Linear>(last->op).weight;
}

void check_low_bit_options(const LoadOptions& options) {
  const std::optional<LowBit> type = find_low_bit(options.low_bit);
  in_groups(type ? type->encoding : Encoding::sym_int4, options.group_size);
  if (options.embedding_low_bit.empty()) return;
  find_low_bit(options.embedding_low_bit, "the embedding's low-bit type");
  if (options.disk_embedding) {
    fail(ErrorKind::invalid_argument,
         "an embedding that stays on disk keeps the type of its file, so it cannot be given {}; "
         "leave out one of the two options",
         options.embedding_low_bit);
  }
}

bool path_contains(std::string_view tensor, std::string_view part) {
  return tensor.substr(0, tensor.rfind(".weight")).find(part) != std::string_view::npos;
}

void check_keep_float(const Graph& graph, const std::vector<Weight>& weights,
                      const LoadOptions& options) {
  for (const std::string& part : options.keep_float) {
    if (part.empty()) {
      fail(ErrorKind::invalid_argument,
           "a module to keep in floats has an empty name; give part of a path, such as lm_head");
    }
    std::vector<Weight> named = weights;
    std::erase_if(named, [&](const Weight& weight) { return !is_named_by(graph, weight, part); });
    if (named.empty()) {
      warn(options,
           fmt::format("no matrix is kept in floats for \"{}\": no module's path contains it",
                       part));
    } else if (std::ranges::any_of(named, [](auto& w) { return is_quantized(w.encoding()); })) {
      warn(options, fmt::format("keeping \"{}\" in floats needs the original model: this one was "
                                "saved with it quantized",
                                part));
    }
  }
}

std::string resolve_low_bit(const models::Network& network, const std::string& asked) {
  if (!network.encoder || asked != "auto") return asked;
  const auto stored = [](const Weight& weight) { return weight.stored_encoding().has_value(); };
  return std::ranges::any_of(network.decoder.weights(), stored) ? asked : "sym_int8";
}

void choose_encodings(const Graph& graph, const LoadOptions& options) {
  check_low_bit_options(options);
  const std::optional<LowBit> type = find_low_bit(options.low_bit);
  // f32 holds every float as it is, and also stands for exact arithmetic throughout.
  const bool exact = type && type->encoding == Encoding::f32;
  const RecipeChoices favoured(graph, output_head(graph), type ? type->recipe : Recipe::none);
  const Weight* positions = position_table(graph);
  const bool keeps_stored = keeps_stored_types(graph, options);
  bool rounds_any = false;
  bool keeps_any = false;
  for (const Weight& weight : graph.weights()) {
    if (positions != nullptr && weight.same_as(*positions)) continue;
    if (!exact && std::ranges::any_of(options.keep_float, [&](const auto& part) {
          return is_named_by(graph, weight, part);
        })) {
      continue;
    }
    const bool head = weight.same_as(output_head(graph));
    const Encoding usual =
        in_groups(head ? automatic_head(graph, options) : Encoding::sym_int4, options.group_size);
    const std::optional<Encoding> kept = keeps_stored ? weight.stored_encoding() : std::nullopt;
    Encoding encoding =
        type ? favoured.find(weight).value_or(named_encoding(weight, *type, options.group_size))
             : kept.value_or(usual);
    if (head && options.mixed_precision) encoding = mixed_precision_head(weight, encoding, options);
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
  choose_for_embedding(graph, options);
  if (options.group_size != 0 && !type && keeps_any) {
    warn(options,
         fmt::format("the group size is {}: this model is quantized already, and auto keeps it",
                     rounds_any ? "applied only to the matrices in floats" : "not applied"));
  }
}

Encoding main_encoding(const Graph& graph) {
  std::optional<Encoding> coarsest;
  for (const Node& node : graph.nodes) {
    const auto* linear = std::get_if<Linear>(&node.op);
    if (linear == nullptr) continue;
    const Encoding encoding = linear->weight.encoding();
    if (!coarsest || bits_per_weight(encoding) < bits_per_weight(*coarsest)) coarsest = encoding;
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
