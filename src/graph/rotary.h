#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <variant>
#include <vector>

namespace nybble {

// A row's place along each axis that a Rotary can read. Plain text has its index on all three.
using Coordinates = std::array<std::int32_t, 3>;

// All that a row's angles depend on.
struct RowPlace {
  Coordinates coordinates{};
  int index = 0;  // in its sequence
  int prompt_length = 0;
};

// The same frequencies at every length: plain, linear, llama3 and yarn, worked out by the family.
struct FixedFrequencies {
  std::vector<float> values;
  bool operator==(const FixedFrequencies&) const = default;
};

// longrope: one set for sequences of up to `threshold` tokens, another beyond.
struct SwitchedFrequencies {
  int threshold = 0;
  std::vector<float> up_to;
  std::vector<float> beyond;
  bool restarts = false;  // a reply that passes the threshold has all its rows computed anew
  bool operator==(const SwitchedFrequencies&) const = default;
};

// dynamic NTK: past `threshold` tokens the base grows with the length.
struct GrowingFrequencies {
  int threshold = 0;
  int pairs = 0;
  double base = 0;
  double factor = 1;
  bool operator==(const GrowingFrequencies&) const = default;
};

// NTK in steps: the base grows at each doubling of `threshold` that the prompt passes, and then
// stays for the whole reply.
struct SteppedFrequencies {
  int threshold = 0;
  int pairs = 0;
  double base = 0;
  bool operator==(const SteppedFrequencies&) const = default;
};

// Pair i of a head turns by coordinates[axes[i]] x frequency[i] radians.
struct Rotary {
  std::variant<FixedFrequencies, SwitchedFrequencies, GrowingFrequencies, SteppedFrequencies>
      frequencies;
  float magnitude = 1;             // multiplies the sines and cosines
  std::vector<std::uint8_t> axes;  // one per pair, or empty if all read axis 0
  // The columns between the two of a pair: 1 for neighbours, 0 for pairs(). Each run of twice as
  // many columns holds that many pairs.
  int spacing = 0;
  // Unless 0, the magnitude of row n, counted from 1, grows by log n / log this beyond that row.
  int logarithmic_from = 0;
  bool operator==(const Rotary&) const = default;

  int pairs() const;
  int distance() const { return spacing > 0 ? spacing : pairs(); }

  // The other column is distance() further on.
  int first_column(int pair) const { return pair + pair / distance() * distance(); }

  // Two sequence lengths have the same frequencies if they have the same regime.
  int regime(int length) const;

  // The cosines and sines, pairs() of each, for one row. Frequencies that follow the length take
  // it as max(prompt_length, index + 1).
  void angles(const RowPlace& place, std::span<float> cosines, std::span<float> sines) const;
};

}  // namespace nybble
