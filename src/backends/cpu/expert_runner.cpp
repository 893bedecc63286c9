#include "backends/cpu/expert_runner.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/checked.h"

namespace nybble::cpu {
namespace {

// Less than this is done sooner on one thread than it is shared out.
constexpr int kFloatsMovedTogether = 32768;

float* row_of(Rows rows, int row) { return rows.data + row * rows.stride; }

}  // namespace

ExpertRunner::Sizes::Sizes(const Graph& graph, const Limits& limits) {
  for (const Node& node : graph.nodes) {
    const auto* op = std::get_if<Experts>(&node.op);
    if (op == nullptr) continue;
    experts = std::max(experts, static_cast<int>(op->experts.size()));
    choices = std::max(choices, op->chosen * (node.picked ? limits.picked_rows : limits.rows));
    // Whole cache lines, so that two threads do not write to the same one.
    width = std::max(width, round_up(node.width, 16));
    inner = std::max(inner, round_up(op->experts.front().up.rows(), 16));
  }
}

ExpertRunner::ExpertRunner(const Kernels& kernels, ThreadPool& pool, const Graph& graph,
                           const Limits& limits)
    : kernels_(kernels),
      pool_(pool),
      sizes_(graph, limits),
      products_(kernels, pool, sizes_.choices, std::max(sizes_.width, sizes_.inner)),
      floats_(sizeof(float) * sizes_.floats()),
      choices_(sizes_.choices),
      ends_(sizes_.experts) {
  jobs_.reserve(sizes_.experts);
}

std::size_t ExpertRunner::bytes(const Graph& graph, const Limits& limits) {
  const Sizes sizes(graph, limits);
  return sizeof(float) * sizes.floats() + sizeof(Choice) * sizes.choices +
         ProductRunner::bytes(sizes.choices, std::max(sizes.width, sizes.inner));
}

std::vector<ExpertRunner::Bound> ExpertRunner::bind(const Experts& op) const {
  const auto product = [&](const Weight& weight) { return Product{.main = {weight.pack(pool_)}}; };
  std::vector<Bound> bound;
  bound.reserve(op.experts.size());
  for (const Expert& expert : op.experts) {
    bound.push_back({{product(expert.gate), product(expert.up)}, product(expert.down)});
  }
  return bound;
}

void ExpertRunner::choose(const Experts& op, const float* scores, std::span<Choice> chosen) {
  const int experts = static_cast<int>(op.experts.size());
  for (int expert = 0; expert < experts; ++expert) {
    int rank = std::min(expert, op.chosen);
    for (; rank > 0 && scores[expert] > chosen[rank - 1].weight; --rank) {
      if (rank < op.chosen) chosen[rank] = chosen[rank - 1];
    }
    if (rank < op.chosen) chosen[rank] = {expert, scores[expert]};
  }
  if (op.weighting == Weighting::sigmoid) {
    for (Choice& choice : chosen) choice.weight = 1 / (1 + std::exp(-choice.weight));
    return;
  }
  const float largest = chosen.front().weight;
  float total = 0;
  for (Choice& choice : chosen) total += choice.weight = std::exp(choice.weight - largest);
  if (op.weighting == Weighting::softmax_of_all) {
    total = 0;
    for (int expert = 0; expert < experts; ++expert) total += std::exp(scores[expert] - largest);
  }
  for (Choice& choice : chosen) choice.weight /= total;
}

void ExpertRunner::sort(std::span<Choice> choices, int experts) {
  const std::span ends = std::span(ends_).first(experts);
  std::ranges::fill(ends, 0);
  for (const Choice& choice : choices) ++ends[choice.expert];
  std::exclusive_scan(ends.begin(), ends.end(), ends.begin(), 0);
  for (Choice& choice : choices) choice.place = ends[choice.expert]++;
}

void ExpertRunner::run(const Experts& op, std::span<Bound> experts, Rows x, Rows scores, int rows,
                       Rows out) {
  const int width = op.experts.front().down.rows();
  const int inner = op.experts.front().up.rows();
  const int count = rows * op.chosen;
  // The experts' inputs, and later their outputs.
  const Rows sorted{floats_.as<float>(), static_cast<std::size_t>(sizes_.width)};
  const Rows gates{row_of(sorted, count), static_cast<std::size_t>(sizes_.inner)};
  const Rows ups{row_of(gates, count), gates.stride};

  const auto for_rows = [&](const auto& body) {
    pool_.for_ranges(rows, kFloatsMovedTogether / width / op.chosen, [&](int begin, int end, int) {
      for (int row = begin; row < end; ++row) {
        body(row, std::span(choices_).subspan(std::size_t{1} * row * op.chosen, op.chosen));
      }
    });
  };
  // prepare(expert, at) gives an expert's job; at(rows) are that expert's own among them.
  const auto multiply = [&](const auto& prepare) {
    jobs_.clear();
    int first = 0;
    for (std::size_t expert = 0; expert < experts.size(); first = ends_[expert++]) {
      if (ends_[expert] == first) continue;
      const auto at = [&](Rows all) { return Rows{row_of(all, first), all.stride}; };
      jobs_.emplace_back(prepare(experts[expert], at)).rows = ends_[expert] - first;
    }
    products_.run(jobs_);
  };

  for_rows([&](int row, std::span<Choice> chosen) { choose(op, row_of(scores, row), chosen); });
  sort(std::span(choices_).first(count), static_cast<int>(experts.size()));
  for_rows([&](int row, std::span<Choice> chosen) {
    for (const Choice& choice : chosen) {
      std::copy_n(row_of(x, row), width, row_of(sorted, choice.place));
    }
  });
  // Gate and up stay two products, since a file may give them different encodings.
  multiply([&](Bound& expert, const auto& at) {
    expert.gate_and_up[0].out = at(gates);
    expert.gate_and_up[1].out = at(ups);
    return ProductRunner::Job{.products = expert.gate_and_up, .input = at(sorted)};
  });
  pool_.for_ranges(count, kFloatsMovedTogether / inner, [&](int begin, int end, int) {
    for (int row = begin; row < end; ++row) {
      kernels_.activate(op.activation, row_of(gates, row), row_of(ups, row), inner,
                        row_of(gates, row));
    }
  });
  multiply([&](Bound& expert, const auto& at) {
    expert.down.out = at(sorted);
    return ProductRunner::Job{.products = {&expert.down, 1}, .input = at(gates)};
  });
  // In the order of the row's own choices, whatever else the step holds.
  for_rows([&](int row, std::span<Choice> chosen) {
    float* sum = row_of(out, row);
    std::fill_n(sum, width, 0.0F);
    for (const Choice& choice : chosen) {
      const float* part = row_of(sorted, choice.place);
      const float weight = choice.weight;
#pragma omp simd
      for (int i = 0; i < width; ++i) sum[i] += weight * part[i];
    }
  });
}

}  // namespace nybble::cpu
