#include "api/low_bit.h"

#include <algorithm>
#include <string>
#include <variant>
#include <vector>

#include "api/callbacks.h"
#include "base/error.h"
#include "checkpoint/checkpoint.h"

namespace nybble {
namespace {

const Weight& output_head(const Graph& graph) {
  const auto last = std::find_if(graph.nodes.rbegin(), graph.nodes.rend(), [](const Node& node) {
    return std::holds_alternative<Linear>(node.op);
  });
  return std::get<Linear>(last->op).weight;
}

bool is_named_by(const Graph& graph, const Weight& weight, std::string_view part) {
  const auto within = [&](std::string_view path) { return path.find(part) != path.npos; };
  const std::string_view name = weight.name();
  return within(name.substr(0, name.rfind(".weight"))) ||
         (weight.same_as(output_head(graph)) && within("lm_head"));
}

void check_keep_float(const Graph& graph, const LoadOptions& options) {
  for (const std::string& part : options.keep_float) {
    if (part.empty()) {
      fail(ErrorKind::invalid_argument,
           "a module to keep in floats has an empty name; give part of a path, such as lm_head");
    }
    std::vector<Weight> named = graph.weights();
    std::erase_if(named, [&](const Weight& weight) { return !is_named_by(graph, weight, part); });
    if (named.empty()) {
      warn(options,
           fmt::format("no matrix is kept in floats for \"{}\": no module's path contains it",
                       part));
    } else if (std::ranges::any_of(named, [](auto& w) { return is_integer(w.encoding()); })) {
      warn(options, fmt::format("keeping \"{}\" in floats needs the original model: this one was "
                                "saved with it quantized",
                                part));
    }
  }
}

}  // namespace

std::optional<Encoding> parse_low_bit(std::string_view name) {
  if (name == "auto") return std::nullopt;
  if (const std::optional<Encoding> encoding = find_encoding(name)) return encoding;
  std::string known = "auto";
  for (const Encoding encoding : all_encodings()) {
    known += fmt::format(", {}", encoding_name(encoding));
  }
  fail(ErrorKind::invalid_argument, "the low-bit type is \"{}\", but must be one of {}", name,
       known);
}

void choose_encodings(const Graph& graph, std::optional<Encoding> named,
                      const LoadOptions& options) {
  check_keep_float(graph, options);
  const Weight* positions = position_table(graph);
  for (const Weight& weight : graph.weights()) {
    if (positions != nullptr && weight.same_as(*positions)) continue;
    // f32 holds every float as it is, and also stands for exact arithmetic throughout.
    if (named != Encoding::f32 && std::ranges::any_of(options.keep_float, [&](const auto& part) {
          return is_named_by(graph, weight, part);
        })) {
      continue;
    }
    const bool head = weight.same_as(output_head(graph));
    const Encoding usual = head ? Encoding::sym_int8 : Encoding::sym_int4;
    Encoding encoding = named.value_or(weight.stored_encoding().value_or(usual));
    if (head && options.mixed_precision && encoding == Encoding::sym_int4) {
      if (weight.stored_encoding() == encoding) {
        warn(options, "mixed precision needs the original model: this one's head is in 4 bits");
      } else {
        encoding = Encoding::sym_int8;
      }
    }
    if (is_outlier_weight(weight) && is_integer(encoding)) encoding = Encoding::fp16;
    weight.set_encoding(encoding);
  }
  for (const Node& node : graph.nodes) {
    const auto* linear = std::get_if<Linear>(&node.op);
    if (linear != nullptr && linear->keeps_floats && is_quantized(linear->weight.encoding())) {
      linear->weight.set_encoding(linear->weight.source()->encoding());
    }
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
