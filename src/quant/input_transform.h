#pragma once

#include <span>
#include <vector>

namespace nybble {

// A change of basis between a matrix's inputs and the columns of its codes. The codes hold
// W T^-1, and a product multiplies them by T x, where T takes three optional steps in this order.
//
// Only codes are ever transformed. Whatever gives a row as floats gives a row of W.
struct InputTransform {
  // Column i of the codes reads input order[i]. GPTQ's act-order sorts columns into groups so.
  std::vector<int> order;
  // Then it is multiplied by scales[i]. Large inputs are scaled down, so their weights get a finer
  // grid.
  std::vector<float> scales;
  // Then each whole block of 32 columns is multiplied by Sylvester's Hadamard matrix over sqrt(32),
  // which spreads an outlier, in the weights or in the inputs, over its block.
  bool hadamard = false;

  // Columns `first` on of T x, where `first` is a multiple of 32. Does not allocate.
  void apply(const float* x, int first, std::span<float> out) const;

  // A row of W to that of W T^-1, and back, in place. Only an order makes them allocate.
  void encode_row(std::span<float> row) const;
  void decode_row(std::span<float> row) const;

  // Whether it suits a matrix this wide: a permutation, and scales that are finite and positive.
  bool fits(int columns) const;
};

// Whether two products can share one transformed input. Either may be null. Scales may be filled in
// as late as packing, so they count as equal only within one object.
bool same_transform(const InputTransform* a, const InputTransform* b);

}  // namespace nybble
