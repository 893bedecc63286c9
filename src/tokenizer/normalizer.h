#pragma once

#include <functional>
#include <span>
#include <vector>

#include "tokenizer/tokenizer_spec.h"
#include "tokenizer/traced_text.h"

namespace nybble::text {

class Normalizer {
 public:
  explicit Normalizer(std::span<const normalize::Step> steps);

  TracedText apply(TracedView text) const;

 private:
  std::vector<std::function<TracedText(TracedView)>> steps_;
};

}  // namespace nybble::text
