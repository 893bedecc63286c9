#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <vector>

#include "graph/backend.h"

namespace nybble::testing {

inline constexpr Limits kTestLimits = {
    .rows = 160, .picked_rows = 160, .sequences = 4, .context = 768, .pages = {48}, .cells = 4};

// Sequence `index` of up to four: its pages are scattered, and apart from the others'.
inline std::vector<PageId> scattered_pages(int index) {
  std::vector<PageId> pages(kTestLimits.context / kPageTokens);
  for (std::size_t i = 0; i < pages.size(); ++i) {
    pages[i] = static_cast<PageId>(i * 5 % pages.size() * kTestLimits.sequences + index);
  }
  return pages;
}

// tokens[begin, end) of one sequence.
struct Part {
  std::span<const std::int32_t> tokens;
  int begin = 0;
  int end = 0;
  int index = 0;  // also its cell
  std::optional<CellId> start_cell;
  std::span<const Snapshot> snapshots;
};

// The logits of every row of one step.
inline std::vector<float> run_step(Executor& executor, int width, const std::vector<Part>& parts) {
  std::vector<std::int32_t> tokens;
  std::vector<std::int32_t> positions;
  std::vector<std::vector<PageId>> pages;
  std::vector<BatchSequence> sequences;
  for (const Part& part : parts) {
    sequences.push_back({.first_row = static_cast<int>(tokens.size()),
                         .rows = part.end - part.begin,
                         .cached = part.begin,
                         .pages = {pages.emplace_back(scattered_pages(part.index))},
                         .start_cell = part.start_cell.value_or(part.index),
                         .end_cell = part.index,
                         .snapshots = part.snapshots});
    for (int position = part.begin; position < part.end; ++position) {
      tokens.push_back(part.tokens[position]);
      positions.push_back(position);
    }
  }
  std::vector<std::int32_t> picked(tokens.size());
  std::iota(picked.begin(), picked.end(), 0);
  std::vector<float> logits(picked.size() * width);
  executor.run({tokens, positions, {}, sequences, picked}, logits);
  return logits;
}

// The logits of every token, in steps of chunk() rows.
template <typename Chunk>
std::vector<float> run_chunks(Executor& executor, int width, std::span<const std::int32_t> tokens,
                              Chunk chunk) {
  std::vector<float> logits;
  for (int begin = 0, end = 0; begin < std::ssize(tokens); begin = end) {
    end = std::min<int>(begin + chunk(), static_cast<int>(tokens.size()));
    const std::vector<float> step = run_step(executor, width, {{tokens, begin, end}});
    logits.insert(logits.end(), step.begin(), step.end());
  }
  return logits;
}

inline std::vector<float> run_whole(Executor& executor, int width,
                                    std::span<const std::int32_t> tokens) {
  return run_chunks(executor, width, tokens, [] { return kTestLimits.rows; });
}

// The logits of several sequences that share their steps, each taking chunk() rows of one.
template <typename Chunk>
std::vector<std::vector<float>> run_together(Executor& executor, int width,
                                             const std::vector<std::vector<std::int32_t>>& tokens,
                                             Chunk chunk) {
  std::vector<std::vector<float>> logits(tokens.size());
  while (true) {
    std::vector<Part> parts;
    for (int i = 0; i < std::ssize(tokens); ++i) {
      const int done = static_cast<int>(logits[i].size()) / width;
      const int end = std::min(done + chunk(), static_cast<int>(tokens[i].size()));
      if (end > done) parts.push_back({tokens[i], done, end, i});
    }
    if (parts.empty()) return logits;
    const std::vector<float> step = run_step(executor, width, parts);
    auto next = step.begin();
    for (const Part& part : parts) {
      const int count = (part.end - part.begin) * width;
      logits[part.index].insert(logits[part.index].end(), next, next + count);
      next += count;
    }
  }
}

// Each value is within tolerance x (1 + |expected|).
inline ::testing::AssertionResult all_near(std::span<const float> actual,
                                           std::span<const float> expected, float tolerance) {
  if (actual.size() != expected.size() || actual.empty()) {
    return ::testing::AssertionFailure() << actual.size() << " values for " << expected.size();
  }
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (std::fabs(actual[i] - expected[i]) <= tolerance * (1 + std::fabs(expected[i]))) continue;
    return ::testing::AssertionFailure()
           << "value " << i << " is " << actual[i] << ", not " << expected[i];
  }
  return ::testing::AssertionSuccess();
}

}  // namespace nybble::testing
