#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "checkpoint/checkpoint.h"
#include "models/network.h"
#include "models/vision/tower.h"

namespace nybble::models {

struct Family {
  std::string_view name;          // model_type in config.json
  std::string_view architecture;  // identifies it where there is no model_type
  Network (*build)(Checkpoint&);
  bool encoder = false;
  std::unique_ptr<Tower> (*tower)(Checkpoint&, const TowerOptions&) = nullptr;  // if it sees
};

// Throws for any other, listing those that there are.
const Family& find_family(const Config& config);

// Throws for a family, or a variant of one, that the settings alone show to be beyond Nybble.
void check_settings(const Config& config);

// Reads no matrix, and throws if the checkpoint holds a weight that the family leaves unused.
// `between` may take more of them first.
Network build_network(Checkpoint& checkpoint,
                      const std::function<void(const Network&)>& between = {});

}  // namespace nybble::models
