#pragma once

#include <string>
#include <vector>

#include "backends/openvino/ir.h"
#include "graph/backend.h"

namespace nybble::openvino {

// What the host feeds and fetches, by name. T is the number of rows and P of cache slots; all is
// f32 but the cache.
struct Ports {
  struct Embedding {
    Embed op;
    std::string rows;  // [1, T, width]
  };
  // A head becomes itself x cosines + (itself with its pairs swapped) x sines.
  struct Angles {
    Rotate op;
    std::string cosines;  // [1, T, 1, head_size]
    std::string sines;
  };
  struct Mask {
    int window = 0;
    std::string scores;  // [1, 1, T, P + T], added to them
  };
  struct Given {
    Input op;
    std::string rows;  // [1, T, width]
  };
  struct MutualMask {
    MutualAttention op;
    std::string scores;  // [1, 1, T, T], added to them
  };
  struct Plane {
    std::string past;   // [1, P, heads, head_size]
    std::string added;  // [1, T, heads, head_size]
  };
  struct Pick {
    int width = 0;
    std::string from_body;  // [1, T, width]
    std::string to_head;    // [1, picked rows, width]
  };

  std::vector<Embedding> embeddings;
  std::vector<Angles> angles;
  std::vector<Mask> masks;
  std::vector<Given> givens;
  std::vector<MutualMask> mutual_masks;
  // For ALiBi, and otherwise empty. Shaped like a mask, it holds each key's slot minus the query's.
  std::string offsets;
  std::vector<Plane> planes;  // each state's keys, then its values
  std::vector<Pick> picks;
  std::string logits;  // of the head
  int logit_width = 0;
};

// A graph cut at its PickRows. The body runs for every row, the head for those that the host picks.
struct Lowered {
  Ir body;
  Ir head;
  Ports ports;
};

// Reads no weight. Throws ErrorKind::unsupported, naming the op, for one that it cannot lower.
Lowered lower(const Graph& graph, CacheType cache, bool for_npu);

}  // namespace nybble::openvino
