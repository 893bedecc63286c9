#include "rounding/low_bit_names.h"

#include <algorithm>
#include <array>
#include <cstddef>

#include "base/ascii.h"
#include "base/error.h"
#include "quant/pack.h"

namespace nybble {
namespace {

constexpr Encoding by_row(Encoding encoding) {
  encoding.group = kWholeRow;
  return encoding;
}

struct Alias {
  std::string_view name;
  Encoding encoding;
  Recipe recipe = Recipe::none;
  Encoding rival = {};
};

// IPEX-LLM's other names.
constexpr auto kAliases = std::to_array<Alias>({
    {"fp8", Encoding::fp8_e5m2},
    {"fp6_k", Encoding::fp6},
    {"woq_int4", Encoding::sym_int4},
    {"sym_int4_rtn", by_row(Encoding::sym_int4)},
    {"asym_int4_rtn", by_row(Encoding::asym_int4)},
    {"sym_int8_rtn", by_row(Encoding::sym_int8)},
    {"mixed_fp4", Encoding::sym_int4, Recipe::least_error, Encoding::fp4},
    {"mixed_fp8", Encoding::sym_int8, Recipe::least_error, Encoding::fp8_e4m3},
    {"gguf_q4k_s", Encoding::q4_k, Recipe::small},
    {"gguf_q4k_m", Encoding::q4_k, Recipe::medium},
});

double squared_error(const Weight& weight, const RowSource& rows, Encoding encoding) {
  ThreadPool this_thread(1);
  std::vector<std::byte> bytes(packed_bytes(encoding, rows.rows(), rows.columns()));
  pack_matrix(weight.name(), rows, encoding, {}, this_thread, bytes.data());
  const PackedMatrix packed{encoding, rows.rows(), rows.columns(), bytes.data()};
  std::vector<float> exact(rows.columns());
  std::vector<float> rounded(rows.columns());
  double sum = 0;
  for (int row = 0; row < rows.rows(); ++row) {
    rows.read_row(row, exact);
    decode_row(packed, row, rounded);
    for (std::size_t k = 0; k < exact.size(); ++k) {
      const double error = exact[k] - rounded[k];
      sum += error * error;
    }
  }
  return sum;
}

// Whichever rounds a sample of the matrix's rows with less error.
Encoding least_error(const Weight& weight, Encoding first, Encoding second) {
  constexpr int kSampledRows = 32;
  std::vector<int> order(std::min(kSampledRows, weight.rows()));
  for (std::size_t i = 0; i < order.size(); ++i) {
    order[i] = static_cast<int>(i * weight.rows() / order.size());
  }
  const SharedRows sample = take_rows(weight.source(), order);
  const bool second_wins =
      squared_error(weight, *sample, second) < squared_error(weight, *sample, first);
  sample->release(0, sample->rows());
  return second_wins ? second : first;
}

// Whether the file's codes are of this type already, in groups of whatever size.
bool is_stored_as(const Weight& weight, Encoding encoding) {
  const std::optional<Encoding> stored = weight.stored_encoding();
  return stored == encoding || (stored && with_group(encoding, stored->group) == stored);
}

}  // namespace

bool names_lattice_type(std::string_view name) {
  const std::string lower = lowercased(name);
  return std::ranges::any_of(std::array{"iq1_", "iq2_", "iq3_"}, [&](const char* type) {
    return lower.find(type) != std::string::npos;
  });
}

LowBit parse_low_bit(std::string_view name, std::string_view what) {
  const std::string own(name);
  if (name == "auto") return {own, Encoding::sym_int4, Recipe::automatic};
  if (name == "4bit") return {own, Encoding::sym_int4, Recipe::four_bits};
  if (const std::optional<Encoding> encoding = find_encoding(name)) return {own, *encoding};
  for (const Alias& alias : kAliases) {
    if (alias.name == name) return {own, alias.encoding, alias.recipe, alias.rival};
  }
  if (names_lattice_type(name)) {
    fail(ErrorKind::unsupported,
         "{} is \"{}\", a lattice type, which Nybble does not have; the nearest are q2_k and q3_k",
         what, name);
  }
  std::string known = "auto, 4bit";
  for (const std::string& other : low_bit_names()) known += ", " + other;
  fail(ErrorKind::invalid_argument, "{} is \"{}\", but must be one of {}", what, name, known);
}

std::vector<std::string> low_bit_names() {
  std::vector<std::string> names;
  for (const Encoding encoding : all_encodings()) {
    // Zero points are for GPTQ's and AWQ's files. From floats, an added offset errs less.
    if (encoding.offset != OffsetType::zero_point) names.push_back(encoding_name(encoding));
  }
  for (const Alias& alias : kAliases) names.emplace_back(alias.name);
  return names;
}

Encoding in_groups(Encoding encoding, int group_size) {
  if (group_size == 0) return encoding;
  if (!with_group(Encoding::sym_int4, group_size)) {
    fail(ErrorKind::invalid_argument,
         "the group size is {}, but must be a multiple of 32, such as 32, 64 or 128", group_size);
  }
  if (const std::optional<Encoding> grouped = with_group(encoding, group_size)) return *grouped;
  fail(ErrorKind::invalid_argument,
       "a group size cannot be set for {}, which has {}; use a type such as sym_int4",
       encoding_name(encoding), is_quantized(encoding) ? "groups of its own" : "no scales");
}

Encoding named_encoding(const Weight& weight, const LowBit& type, int group_size) {
  Encoding encoding = type.encoding;
  if (type.recipe == Recipe::least_error && !is_stored_as(weight, encoding)) {
    encoding = is_stored_as(weight, type.rival)
                   ? type.rival
                   : least_error(weight, in_groups(encoding, group_size),
                                 in_groups(type.rival, group_size));
  }
  const bool usual_group = std::ranges::count(all_encodings(), encoding) > 0;
  if (group_size == 0 && usual_group && is_stored_as(weight, encoding))
    return *weight.stored_encoding();
  return in_groups(encoding, group_size);
}

}  // namespace nybble
