#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "jinja/syntax.h"

namespace nybble::text::jinja {

// Jinja as transformers sets it up for chat templates. It can reach nothing but its variables and
// the clock. Errors give `name` and the line.
class Template {
 public:
  Template(std::string_view source, std::string name);

  // Safe from any number of threads. `variables` runs under the limits, so that they count the
  // input too; the values that it makes must not be kept.
  MarkedText render(const std::function<Entries()>& variables, const Limits& limits = {}) const;

 private:
  std::string name_;
  Block body_;
};

}  // namespace nybble::text::jinja
