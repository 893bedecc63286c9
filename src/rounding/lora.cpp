#include "rounding/lora.h"

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "base/error.h"
#include "base/text_file.h"
#include "checkpoint/adapter.h"
#include "checkpoint/low_rank.h"
#include "tokenizer/pattern.h"

namespace nybble {
namespace {

// A table is looked up, not multiplied, so its change goes into it.
void merge_into_table(const Weight& table, Checkpoint& checkpoint, const Reporter& reporter) {
  const std::optional<Checkpoint::LowRank> change = checkpoint.low_rank(table);
  if (!change) return;
  const bool quantized = is_quantized(table.encoding());
  const Encoding encoding = quantized ? Encoding::sym_int8 : table.encoding();
  if (quantized) {
    reporter.warn(
        fmt::format("the adapter changes the quantized table {}, which is therefore "
                    "requantized to {}; the original model may give better results",
                    table.name(), encoding_name(encoding)));
  }
  table.set_source(changed_rows(table.source(), {change->up.source(), change->down.source()}));
  table.set_encoding(encoding);
}

// A dense matrix gets its change from products beside it, which the other kinds cannot have.
void change_unless_dense(const Op& op, Checkpoint& checkpoint, const Reporter& reporter) {
  for_each_weight(op, [&](const Weight& weight, WeightUse use) {
    switch (use.kind) {
      case WeightUse::Kind::dense:
        return;
      case WeightUse::Kind::table:
        return merge_into_table(weight, checkpoint, reporter);
      case WeightUse::Kind::expert:
        if (!checkpoint.low_rank(weight)) return;
        fail(ErrorKind::unsupported,
             "the adapter changes {}, a quantized expert; apply it to the model's original weights",
             weight.name());
    }
  });
}

}  // namespace

void apply_adapter(const std::filesystem::path& adapter, const Config& config, Tensors& tensors) {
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

void add_low_rank_products(Graph& graph, Checkpoint& checkpoint, const Reporter& reporter) {
  std::vector<Node> nodes;
  std::vector<ValueId> moved;  // each old value's new id
  const auto append = [&](Node node) {
    nodes.push_back(std::move(node));
    return static_cast<ValueId>(nodes.size()) - 1;
  };
  for (Node& node : graph.nodes) {
    for (ValueId& input : node.inputs) input = moved[input];
    change_unless_dense(node.op, checkpoint, reporter);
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

void add_low_rank_products(models::Tower& tower, Checkpoint& checkpoint, const Reporter& reporter) {
  for (models::Tower::Stage& stage : tower.stages)
    add_low_rank_products(stage.graph, checkpoint, reporter);
  if (tower.positions) merge_into_table(*tower.positions, checkpoint, reporter);
}

}  // namespace nybble
