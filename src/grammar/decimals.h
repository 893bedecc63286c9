#pragma once

#include <compare>
#include <cstddef>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "grammar/automaton.h"

namespace nybble::text::schema {

// A JSON number, exactly.
struct Decimal {
  static Decimal of(const nlohmann::ordered_json& number);

  auto operator<=>(const Decimal&) const = default;  // by spelling, for maps

  bool negative = false;
  std::string whole;     // "0", or with no leading zero
  std::string fraction;  // with no trailing zero
};

// What a schema asks of a number.
struct NumberRule {
  struct Bound {
    Decimal limit;
    bool upper = false;
    bool exclusive = false;

    auto operator<=>(const Bound&) const = default;
  };

  bool admits(const Decimal& number) const;

  // Whether the bounds alone leave the two rules no number in common.
  bool excludes(const NumberRule& other) const;

  // Accepts the spellings of the numbers that fit. They have at most 78 digits, or 19 with a
  // factor. With a bound or a factor, there is no exponent and a fraction has at most the 15 digits
  // that a double keeps, so that no reader rounds the number across the bound.
  Automaton spellings(bool integers, Budget& budget) const;

  auto operator<=>(const NumberRule&) const = default;

  std::vector<Bound> bounds;
  std::vector<Decimal> factors;      // above 0, with at most kMostFactorDigits
  std::vector<Decimal> non_factors;  // likewise
  std::vector<Decimal> excluded;
};

inline constexpr std::size_t kMostFactorDigits = 9;
inline constexpr int kExactDigits = 15;  // that a double tells apart

}  // namespace nybble::text::schema
