#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/kernels/cache_layout.h"
#include "base/isa.h"
#include "graph/backend.h"

// The kernels' interface: plain data and function pointers. Kernels neither throw nor allocate,
// and a result never depends on how the work was cut into calls.

namespace nybble::cpu {

// Rows of floats, `stride` floats apart.
struct Rows {
  float* data = nullptr;
  std::size_t stride = 0;
};

// ---- Matrix products

// 32 activations in 8 bits, in one cache line. value = scale x code
struct CodeBlock {
  std::int8_t codes[kBlockColumns];
  float scale;
  // Zero-point corrections. Weights are stored unsigned, around a centre (their zero point), so a
  // dot product starts at -centre x the sum of the codes. These are for centres of 8 and 16, and of
  // 32 for each half of the block, in the form that the instruction set's trait adds them.
  std::int32_t start_8;
  std::int32_t start_16;
  std::int32_t half_starts[2];
  // The sums of the values, which the weights' offsets multiply.
  float total;
  float half_totals[2];
};

// A band is up to this many rows of activations, which are multiplied together. Its sums for one
// unit, 16 KB, stay in the L1 cache. Quantized, a band of n rows is [column block][n] CodeBlocks.
inline constexpr int kBandRows = 64;

// A panel is 16 rows of a weight matrix, and a unit, the work of one task, is up to this many
// panels. They lie far apart and are read together, because several streams get more memory
// bandwidth than one. Kernels::streams is the best number.
inline constexpr int kUnitPanels = 4;

// Up to this many rows, a product is bound by memory rather than by arithmetic.
inline constexpr int kFewRows = 8;

struct Projection {
  PackedMatrix weight;
  const float* bias = nullptr;
};

// out = activation(x main + bias) * (x gated + bias) + residual, each part optional.
struct Product {
  Projection main;
  Projection gated;  // weight.data is null if absent; else of main's shape and encoding
  bool activated = false;
  Activation activation = Activation::silu;
  Rows residual;
  Rows out;
  int units = 0;  // unit u has the output panels u, u + units, u + 2 units and so on
};

struct Band {
  int first_row = 0;
  int rows = 0;
  Rows floats;                       // for float weights; row 0 is the batch's
  const CodeBlock* codes = nullptr;  // for integer weights; this band's
};

// ---- Attention

// Softmax runs over fixed segments of a sequence, merged in order, so the bits are the same
// whether one thread takes them all or each goes to another.
inline constexpr int kSegmentPages = 4;
inline constexpr int kSegmentTokens = kSegmentPages * kPageTokens;

// A partial is the state of an online softmax: padded_head(size) unnormalized sums, then the
// largest score and the total weight, padded to a vector.
inline constexpr int kPartialExtra = 16;

// The queries of one key head for consecutive tokens of one sequence.
struct Queries {
  HeadCache cache;
  const PageId* pages = nullptr;
  Rows values;  // the first token's first query head
  int tokens = 0;
  int group = 0;  // query heads per token
  int first_slot = 0;
  int window = 0;
  float scale = 1;
  int two_way = 0;
  float soft_cap = 0;
  const float* slopes = nullptr;  // of the group's heads
  float* prepared = nullptr;      // for a quantized cache: tokens x group x prepared_query() floats
};

struct Segment {
  int index = 0;
  // For prefetching: the pages that this thread will read next, or null. Each points to the keys,
  // and the values follow them.
  const std::byte* upcoming[kSegmentPages] = {};
};

// SnapKV's scoring: the last kObservedRows queries of one head, against the keys of consecutive
// slots.
struct Observation {
  const float* queries = nullptr;  // [16-row block][dimension][16]
  Rows keys;
  int slots = 0;  // at most kPageTokens
  int head_size = 0;
  int first_observed = 0;  // the first row's own slot, counted from the first of these
  float scale = 1;
  float soft_cap = 0;
  // Each row's largest score and total weight. The first pass, without `votes`, updates them.
  float* tops = nullptr;
  float* totals = nullptr;
  float* votes = nullptr;  // per slot: raised to the sum of the rows' weights, if that is more
};

// ---- Recurrent state

// Some columns of a Convolve, for consecutive tokens of one sequence.
struct Convolution {
  Rows x;
  Rows out;
  const float* weights = nullptr;
  std::size_t weight_stride = 0;  // between taps
  float* history = nullptr;       // (taps - 1) x columns, oldest first; updated
  int taps = 0;
  int columns = 0;
  int tokens = 0;
};

// One value head of a DeltaRule, for consecutive tokens of one sequence.
struct DeltaHead {
  Rows queries;
  Rows keys;
  Rows values;
  Rows steps;
  Rows strengths;
  Rows out;
  float* memory = nullptr;  // [block of up to 16 value dimensions][key dimension][those]; updated
  float rate = 0;
  float step_bias = 0;
  int key_size = 0;
  int value_size = 0;
  int tokens = 0;
};

struct Kernels {
  Isa isa;
  int streams;  // the panels that a unit should have, for few rows of an integer product

  // One row, to every `stride`-th block of `out`.
  void (*quantize)(const float* x, int columns, CodeBlock* out, std::size_t stride);
  void (*multiply)(const Product& product, const Band& band, int unit);

  // Writes one token's key and value to a cache of f16 or f32. False if they were not finite.
  bool (*remember)(const HeadCache& cache, PageId page, int slot, const float* key,
                   const float* value);
  // Fills queries.prepared, once for all the segments. `scratch` is as for attend.
  void (*prepare)(const Queries& queries, float* scratch);
  // Softmax over one segment, for each of tokens x group queries: merged into their partials, or
  // written over them. `scratch` holds attention_scratch(head_size, type) floats. The sums from a
  // quantized cache are of mixed channels.
  void (*attend)(const Queries& queries, const Segment& segment, bool merging, Rows partials,
                 float* scratch);
  void (*merge)(float* partial, const float* next, int head_size);
  void (*observe)(const Observation& work);

  // `bias` may be null.
  void (*normalize)(const float* x, int count, NormKind kind, float epsilon, const float* gain,
                    const float* bias, float* out);
  void (*rotate)(const float* head, int pairs, const float* cosines, const float* sines,
                 float* out);
  void (*rotate_neighbours)(const float* head, int pairs, const float* cosines, const float* sines,
                            float* out);
  // out = activation(x) * factor; `factor` may be null.
  void (*activate)(Activation activation, const float* x, const float* factor, int count,
                   float* out);
  void (*add)(const float* a, const float* b, int count, float* out);
  void (*scale)(const float* x, float factor, int count, float* out);
  void (*soft_cap)(const float* x, float limit, int count, float* out);

  void (*convolve)(const Convolution& work);
  void (*delta_rule)(const DeltaHead& head);

  // For measuring the machine. The first returns the multiply-adds that it did, using only the
  // instructions that no 4-bit product can do without.
  double (*exercise_multipliers)(int rounds, float* sink);
  void (*read_streams)(const std::byte* data, std::size_t bytes, int streams, float* sink);
};

// How many queries go through a segment together: for a cache of floats, and for one of integers.
inline constexpr int kMaxQueryTile = 6;
inline constexpr int kIntegerQueryTile = 2 * kMaxQueryTile;

static constexpr int partial_size(int head_size) { return padded_head(head_size) + kPartialExtra; }

// The mixed channels, as floats or as codes, then the exact ones.
static constexpr int prepared_query(int head_size) { return padded_head(head_size) * 3 / 2; }

// A tile's scores and partials, then its scaled queries or its coded weights; or for fp8, a segment
// in f16.
static constexpr int attention_scratch(int head_size, CacheType type = CacheType::f32) {
  const int tile = kSegmentTokens + partial_size(head_size);
  if (!is_quantized(type)) return kMaxQueryTile * (tile + padded_head(head_size));
  if (type == CacheType::fp8) return kMaxQueryTile * tile + kSegmentTokens * padded_head(head_size);
  return kIntegerQueryTile * (tile + kSegmentTokens / 2);
}

const Kernels& portable_kernels();
const Kernels& avx2_kernels();
const Kernels& avx_vnni_kernels();
const Kernels& avx512_vnni_kernels();
const Kernels& neon_dot_kernels();

}  // namespace nybble::cpu
