#pragma once

#include <functional>
#include <span>
#include <vector>

#include "tokenizer/tokenizer_spec.h"
#include "tokenizer/traced_text.h"

namespace nybble::text {

// Text cut into pieces that no token crosses.
struct Pieces {
  TracedText text;
  std::vector<ByteRange> ranges;  // none is empty
};

class PreTokenizer {
 public:
  explicit PreTokenizer(std::span<const pre_tokenize::Step> steps);

  Pieces apply(TracedView text) const;

 private:
  std::vector<std::function<void(Pieces&)>> steps_;
};

}  // namespace nybble::text
