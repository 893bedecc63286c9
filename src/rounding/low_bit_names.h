#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "quant/weight.h"

// What the names of low-bit types mean.
namespace nybble {

// How a name departs from giving every matrix the same encoding.
enum class Recipe : std::uint8_t {
  none,
  automatic,    // `auto`: input transforms, and more bits for the head
  four_bits,    // `4bit`: the same method, held to about 4.5 bits per weight
  least_error,  // each matrix takes the encoding or its rival, whichever errs less
  small,        // llama.cpp's Q4_K_S: more bits for the head and some value and down projections
  medium        // llama.cpp's Q4_K_M: likewise, for more of them
};

struct LowBit {
  // Whether it names a method and not a type. `encoding` is then what most matrices get.
  bool automatic() const { return recipe == Recipe::automatic || recipe == Recipe::four_bits; }

  std::string name;
  Encoding encoding;
  Recipe recipe = Recipe::none;
  Encoding rival = {};
};

// Whether `name` contains that of an IQ1, IQ2 or IQ3 type, in upper or lower case.
bool names_lattice_type(std::string_view name);

// Throws for an unknown name or a lattice type. `what` names the option in the message.
LowBit parse_low_bit(std::string_view name, std::string_view what = "the low-bit type");

// The types that users are offered besides `auto` and `4bit`. Any encoding's name works too.
std::vector<std::string> low_bit_names();

// `encoding` with groups of that many weights, or as it is for 0. Throws if it cannot have them.
Encoding in_groups(Encoding encoding, int group_size);

// What a named type gives a matrix. Unless a group size is asked for, codes are never rounded again
// just to regroup them. Choosing by least error reads a few rows.
Encoding named_encoding(const Weight& weight, const LowBit& type, int group_size);

}  // namespace nybble
