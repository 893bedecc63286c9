#include "grammar/decimals.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <tuple>

#include "base/json.h"
#include "grammar/regex.h"

namespace nybble::text::schema {
namespace {

constexpr int kMostWholeDigits = 78;  // of a 256-bit integer
constexpr int kMostDividedDigits =
    19;  // under a factor, where each needs a state for each remainder

int order_of(std::strong_ordering order) { return order < 0 ? -1 : order > 0 ? 1 : 0; }

int compare_decimals(const Decimal& first, const Decimal& second) {
  if (first.negative != second.negative) return first.negative ? -1 : 1;
  const auto size = [](const Decimal& x) {
    return std::tuple(x.whole.size(), x.whole, x.fraction);
  };
  return order_of(size(first) <=> size(second)) * (first.negative ? -1 : 1);
}

// `order` is that of a number against the limit.
bool satisfies(const NumberRule::Bound& bound, int order) {
  return order == 0 ? !bound.exclusive : (order < 0) == bound.upper;
}

// With no exponent and no negative zero.
Automaton plain_numbers(bool integers, int most_digits, Budget& budget) {
  enum Phase : std::uint8_t { start, whole, point, fraction };
  // Until a digit is not 0, `digits` counts the zeros; then it counts from that digit.
  using Key = std::tuple<Phase, bool, bool, int>;
  return explore(Key(start, false, false, 0), budget, [&](const Key& key, const auto& edge) {
    const auto [phase, negative, nonzero, digits] = key;
    if (phase == start && !negative) edge('-', '-', Key(start, true, false, 0));
    if (phase == whole && !integers && digits < kExactDigits) {
      edge('.', '.', Key(point, negative, nonzero, digits));
    }
    const Phase next = phase <= whole ? whole : fraction;
    if (phase == whole ? nonzero && digits < most_digits : digits < kExactDigits) {
      edge('0', '0', Key(next, negative && !nonzero, nonzero, digits + 1));
      edge('1', '9', Key(next, false, true, nonzero ? digits + 1 : 1));
    }
    return phase == next && !negative;
  });
}

// Right for the texts of plain_numbers().
Automaton numbers_within(const NumberRule::Bound& bound, Budget& budget) {
  const Decimal& limit = bound.limit;
  // The sign, whether the point was read, the digits read of that part, and their order so far.
  using Key = std::tuple<bool, bool, std::size_t, int>;
  return explore(Key(false, false, 0, 0), budget, [&](const Key& key, const auto& edge) {
    const auto [negative, pointed, index, order] = key;
    const std::string& digits = pointed ? limit.fraction : limit.whole;
    int size = pointed || index == digits.size() ? order : order_of(index <=> digits.size());
    if (!pointed && index == 0) edge('-', '-', Key(true, false, 0, 0));
    if (!pointed) edge('.', '.', Key(negative, true, 0, size));
    for (char digit = '0'; digit <= '9'; ++digit) {
      const int next =
          order != 0 ? order : order_of(digit <=> (index < digits.size() ? digits[index] : '0'));
      const std::size_t last = pointed ? (next == 0 ? digits.size() : 0) : digits.size() + 1;
      edge(digit, digit, Key(negative, pointed, std::min(index + 1, last), next));
    }
    if (size == 0 && (pointed ? index : 0) < limit.fraction.size()) size = -1;
    if (negative != limit.negative) size = 1;
    return satisfies(bound, negative ? -size : size);
  });
}

// The factor's digits as a whole number.
std::int64_t modulus_of(const Decimal& factor) {
  return std::stoll(factor.whole + factor.fraction);
}

Automaton multiples_of(const Decimal& factor, Budget& budget) {
  const std::int64_t modulus = modulus_of(factor);
  const auto places = static_cast<int>(factor.fraction.size());
  using Key = std::pair<int, std::int64_t>;  // digits after the point or -1, and the remainder
  return explore(Key(-1, 0), budget, [&](const Key& key, const auto& edge) {
    auto [seen, remainder] = key;
    if (seen < 0) edge('-', '-', key);
    if (seen < 0) edge('.', '.', Key(0, remainder));
    for (int digit = 0; digit < 10 && seen < places; ++digit) {
      edge('0' + digit, '0' + digit,
           Key(seen < 0 ? -1 : seen + 1, (remainder * 10 + digit) % modulus));
    }
    if (seen == places) edge('0', '0', key);
    for (seen = std::max(seen, 0); seen < places; ++seen) remainder = remainder * 10 % modulus;
    return remainder == 0;
  });
}

bool is_multiple(const Decimal& number, const Decimal& factor) {
  if (number.fraction.size() > factor.fraction.size()) return false;
  std::string digits = number.whole + number.fraction;
  digits.append(factor.fraction.size() - number.fraction.size(), '0');
  const std::int64_t modulus = modulus_of(factor);
  std::int64_t remainder = 0;
  for (const char digit : digits) remainder = (remainder * 10 + (digit - '0')) % modulus;
  return remainder == 0;
}

}  // namespace

Decimal Decimal::of(const nlohmann::ordered_json& number) {
  std::string text = dump_json(number);
  if (number.is_number_float()) {
    std::array<char, 400> buffer{};  // the longest is 5e-324
    text.assign(buffer.data(), std::to_chars(buffer.data(), buffer.data() + buffer.size(),
                                             number.get<double>(), std::chars_format::fixed)
                                   .ptr);
  }
  const std::size_t first = text.starts_with('-') ? 1 : 0;
  const std::size_t point = std::min(text.find('.'), text.size());
  return {.negative = first == 1 && text != "-0",
          .whole = text.substr(first, point - first),
          .fraction = text.substr(std::min(point + 1, text.size()))};
}

bool NumberRule::admits(const Decimal& number) const {
  const auto holds = [&](const Bound& bound) {
    return satisfies(bound, compare_decimals(number, bound.limit));
  };
  const auto divides = [&](const Decimal& by) { return is_multiple(number, by); };
  return std::ranges::all_of(bounds, holds) && std::ranges::all_of(factors, divides) &&
         std::ranges::none_of(non_factors, divides) && std::ranges::count(excluded, number) == 0;
}

bool NumberRule::excludes(const NumberRule& other) const {
  for (const Bound& own : bounds) {
    for (const Bound& theirs : other.bounds) {
      const int order = compare_decimals(own.limit, theirs.limit);
      if (own.upper != theirs.upper && !(satisfies(theirs, order) && satisfies(own, -order))) {
        return true;
      }
    }
  }
  return false;
}

Automaton NumberRule::spellings(bool integers, Budget& budget) const {
  if (!integers && *this == NumberRule()) {
    return compile_regex(fmt::format(R"(^-?(0|[1-9]\d{{0,{}}})(\.\d{{1,19}})?([eE][+-]?\d\d?)?$)",
                                     kMostWholeDigits - 1),
                         "a number", budget);
  }
  const bool divides = !factors.empty() || !non_factors.empty();
  Automaton numbers =
      plain_numbers(integers, divides ? kMostDividedDigits : kMostWholeDigits, budget);
  for (const Bound& bound : bounds)
    numbers = intersect(numbers, numbers_within(bound, budget), budget);
  for (const Decimal& factor : factors)
    numbers = intersect(numbers, multiples_of(factor, budget), budget);
  for (const Decimal& factor : non_factors)
    numbers = subtract(numbers, multiples_of(factor, budget), budget);
  for (const Decimal& number : excluded) {
    const Automaton equal = intersect(numbers_within({number, false}, budget),
                                      numbers_within({number, true}, budget), budget);
    numbers = subtract(numbers, equal, budget);
  }
  return numbers;
}

}  // namespace nybble::text::schema
