#pragma once

#include <functional>
#include <span>
#include <vector>

#include "tokenizer/tokenizer_spec.h"
#include "tokenizer/traced_text.h"

namespace nybble::text {

using Transform = std::function<TracedText(TracedView)>;

// The one step that is large enough for a file of its own. Throws if the rules are damaged.
Transform compile_character_map(const normalize::MapCharacters& step);

class Normalizer {
 public:
  explicit Normalizer(std::span<const normalize::Step> steps);

  TracedText apply(TracedView text) const;

 private:
  std::vector<Transform> steps_;
};

}  // namespace nybble::text
