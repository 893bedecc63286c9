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
  std::unique_ptr<Tower> (*tower)(Checkpoint&, const TowerOptions&) = nullptr;  // if it has vision
  bool encoder = false;
};

// Throws for an unknown family, listing the known ones.
const Family& find_family(const Config& config);

// Throws if the config alone shows that Nybble cannot run this family, or this variant of it.
void check_settings(const Config& config);

// Builds the graph without reading any matrix. Throws if the checkpoint holds a weight that nothing
// uses. `between` runs before that check, and may use more of them.
Network build_network(Checkpoint& checkpoint,
                      const std::function<void(const Network&)>& between = {});

}  // namespace nybble::models
