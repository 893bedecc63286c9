#include "engine/layout.h"

#include <algorithm>

namespace nybble {

Coordinates RowLayout::at(int row) const {
  const int beyond = row - static_cast<int>(given.size());
  if (beyond < 0) return given[row];
  return {next[0] + beyond * step[0], next[1] + beyond * step[1], next[2] + beyond * step[2]};
}

RowLayout blank_filling_layout(const BlankFilling& rule, std::span<const std::int32_t> prompt) {
  const auto start = std::ranges::find(prompt, rule.start_token);
  const auto context = std::span(prompt.begin(), start);
  auto blank = context.end();
  for (const std::int32_t token : rule.blank_tokens) {
    if (blank == context.end()) blank = std::ranges::find(context, token);
  }
  if (start == prompt.end() || blank == context.end()) return {.step = {1, 0, 0}};

  RowLayout layout{.next = {static_cast<std::int32_t>(blank - context.begin()), 1, 0},
                   .step = {0, 1, 0},
                   .two_way = static_cast<int>(context.size())};
  for (int row = 0; row < layout.two_way; ++row) layout.given.push_back({row, 0, 0});
  return layout;
}

}  // namespace nybble
