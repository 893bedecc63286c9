// The input is what torch.save() writes: a zip archive with a pickle, or the older bare pickles.

#include <nlohmann/json.hpp>
#include <span>

#include "checkpoint/torch/state_dict.h"
#include "fuzz/target.h"
#include "fuzz/use_tensors.h"

namespace nybble::fuzz {

void read_input(std::string_view input) {
  use_tensors(Config::of(nlohmann::json::object(), "no settings"),
              torch::parse_state_dict(std::as_bytes(std::span(input)), "the input"));
}

}  // namespace nybble::fuzz
