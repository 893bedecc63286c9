#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/marked_text.h"
#include "tokenizer/tokenizer_spec.h"

struct pcre2_real_code_8;

namespace nybble::text {

// A literal string or a compiled regular expression. Safe from several threads.
class Pattern {
 public:
  explicit Pattern(const PatternSpec& spec);

  // Sets `matches` to the successive matches in `text`, which is valid UTF-8.
  void find_all(std::string_view text, std::vector<ByteRange>& matches) const;

 private:
  std::string source_;
  std::shared_ptr<pcre2_real_code_8> code_;  // null for a literal
};

}  // namespace nybble::text
