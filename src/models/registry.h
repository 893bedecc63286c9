#pragma once

#include <string_view>

#include "checkpoint/checkpoint.h"
#include "models/network.h"

namespace nybble::models {

struct Family {
  std::string_view name;          // model_type in config.json
  std::string_view architecture;  // identifies it where there is no model_type
  Network (*build)(Checkpoint&);
  bool encoder = false;
};

// Throws for any other, listing those that there are.
const Family& find_family(const Config& config);

// Reads no matrix, and throws if the checkpoint holds a weight that the family leaves unused.
Network build_network(Checkpoint& checkpoint);

}  // namespace nybble::models
