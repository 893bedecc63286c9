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
  least_error,  // each matrix takes the encoding or its rival
  small,        // as llama.cpp's Q4_K_S and Q4_K_M: more bits for the head, and for some value and
  medium        // down projections
};

struct LowBit {
  Encoding encoding;
  Recipe recipe = Recipe::none;
  Encoding rival = {};
};

// Whether an IQ1, IQ2 or IQ3 type stands in `name`, in any case.
bool names_lattice_type(std::string_view name);

// `auto`'s method, held to about 4.5 bits per weight: it rounds a model that is stored in more.
inline constexpr std::string_view kFourBits = "4bit";

// Whether it is `auto` or kFourBits, which name a method and not a type.
bool is_automatic(std::string_view low_bit);

// Empty for those two. Throws for an unknown name or a lattice type; `what` names the option.
std::optional<LowBit> find_low_bit(std::string_view name,
                                   std::string_view what = "the low-bit type");

// Those that users are offered. Any encoding's name works too.
std::vector<std::string> low_bit_names();

// `encoding` with groups of that many weights, or as it is for 0. Throws if it cannot have them.
Encoding in_groups(Encoding encoding, int group_size);

// What a named type gives a matrix. Unless a group size is asked for, codes are never rounded again
// just to regroup them. Choosing by least error reads a few rows.
Encoding named_encoding(const Weight& weight, const LowBit& type, int group_size);

}  // namespace nybble
