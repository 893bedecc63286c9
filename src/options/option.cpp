#include "options/option.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "base/overloaded.h"

namespace nybble {

bool Bounds::holds(double value) const {
  return std::isfinite(value) && (excludes_least ? value > least : value >= least) && value <= most;
}

std::string Bounds::describe() const {
  if (most != kNoLimit) return fmt::format("from {} to {}", least, most);
  return excludes_least ? fmt::format("above {}", least) : fmt::format("{} or more", least);
}

std::string Option::flag_names() const {
  if (!flag.empty()) return std::string(flag);
  const auto* on = std::get_if<bool*>(&member);
  std::string dashed = fmt::format("--{}{}", on != nullptr && **on ? "no-" : "", name);
  std::ranges::replace(dashed, '_', '-');
  return dashed;
}

std::string Option::allowed() const {
  if (!choices.empty()) {
    return fmt::format("{} or {}", fmt::join(std::span(choices).first(choices.size() - 1), ", "),
                       choices.back());
  }
  return std::visit(Overloaded{[&](int*) { return range.describe(); },
                               [&]<typename T>(std::optional<T>*) { return range.describe(); },
                               [&](std::vector<TokenScore>*) { return range.describe(); },
                               [](auto*) { return std::string(); }},
                    member);
}

}  // namespace nybble
