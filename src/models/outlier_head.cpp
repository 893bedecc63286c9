#include "models/outlier_head.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/checked.h"
#include "checkpoint/computed_rows.h"

namespace nybble::models {
namespace {

// A block's worth, since a narrower matrix is padded to that.
std::vector<int> largest_gains(const std::vector<float>& gain) {
  std::vector<int> columns(gain.size());
  std::iota(columns.begin(), columns.end(), 0);
  std::ranges::sort(columns, {}, [&](int i) { return std::pair(-std::fabs(gain[i]), i); });
  columns.resize(std::min<std::size_t>(kBlockColumns, divide_up<std::size_t>(gain.size(), 16)));
  return columns;
}

// Row i is 1 in column chosen[i].
Weight selector(Checkpoint& checkpoint, const std::vector<int>& chosen, int width) {
  const std::string name = "selector" + std::string(kOutlierSuffix);
  const int rows = static_cast<int>(chosen.size());
  if (checkpoint.has(name)) return checkpoint.matrix(name, rows, width);
  std::vector<float> ones(chosen.size() * width);
  for (std::size_t row = 0; row < chosen.size(); ++row) ones[row * width + chosen[row]] = 1;
  return {name, owned_rows(std::move(ones), rows)};
}

}  // namespace

Graph finish_with_outlier_head(GraphBuilder graph, ValueId hidden, Norm norm, const Weight& head,
                               Checkpoint& checkpoint) {
  if (head.stored_encoding() && !checkpoint.has(head.name() + std::string(kOutlierSuffix))) {
    // The head came quantized, so there are no floats to take its outlier columns from.
    graph.add(Linear{head}, {graph.add(std::move(norm), {hidden})});
    return std::move(graph).finish();
  }
  const std::vector<int> chosen = largest_gains(norm.gain);
  const ValueId outliers =
      graph.add(Linear{selector(checkpoint, chosen, head.columns())}, {graph.add(norm, {hidden})});
  const ValueId exact = graph.add(Linear{checkpoint.matrix_columns(head, chosen)}, {outliers});
  for (const int column : chosen) {
    norm.gain[column] = 0;
    if (!norm.bias.empty()) norm.bias[column] = 0;
  }
  graph.add(Add{}, {exact, graph.add(Linear{head}, {graph.add(std::move(norm), {hidden})})});
  return std::move(graph).finish();
}

}  // namespace nybble::models
