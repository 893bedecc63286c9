#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <variant>
#include <vector>

namespace nybble {

// A token's position on each of three axes, for multimodal RoPE: time, height and width. In plain
// text all three are its index.
using Coordinates = std::array<std::int32_t, 3>;

// Everything that a row's rotary angles depend on.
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

// longrope: one set of frequencies for sequences of up to `threshold` tokens, and one for longer.
struct SwitchedFrequencies {
  int threshold = 0;
  std::vector<float> up_to;
  std::vector<float> beyond;
  bool restarts = false;  // recompute the whole cache when a reply crosses the threshold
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

// Qwen 1's dynamic NTK: the base grows each time the prompt's length doubles past `threshold`, and
// stays fixed during the reply.
struct SteppedFrequencies {
  int threshold = 0;
  int pairs = 0;
  double base = 0;
  bool operator==(const SteppedFrequencies&) const = default;
};

// Rotary position embedding (RoPE). Pair i of a head is rotated by coordinates[axes[i]] x
// frequency[i] radians.
struct Rotary {
  std::variant<FixedFrequencies, SwitchedFrequencies, GrowingFrequencies, SteppedFrequencies>
      frequencies;
  float magnitude = 1;             // multiplies the sines and cosines
  std::vector<std::uint8_t> axes;  // one per pair, or empty if all read axis 0
  // The distance between the two columns of a pair: 1 for interleaved pairs (GPT-J), or 0 for
  // pairs(), which pairs the two halves (GPT-NeoX). Each run of 2 x spacing columns holds `spacing`
  // pairs.
  int spacing = 0;
  // LogN scaling, or 0 for none. Past this many tokens, the magnitude of token n (counted from 1)
  // is multiplied by log(n) / log(logarithmic_from).
  int logarithmic_from = 0;
  bool operator==(const Rotary&) const = default;

  int pairs() const;
  int distance() const { return spacing > 0 ? spacing : pairs(); }

  // The pair's second column is distance() further on.
  int first_column(int pair) const { return pair + pair / distance() * distance(); }

  // Two sequence lengths have the same frequencies if they have the same regime.
  int regime(int length) const;

  // Writes pairs() cosines and sines for one row. Frequencies that depend on the sequence's length
  // use max(prompt_length, index + 1).
  void angles(const RowPlace& place, std::span<float> cosines, std::span<float> sines) const;
};

}  // namespace nybble
