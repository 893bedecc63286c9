#include "jinja/template.h"

#include "base/unicode.h"

namespace nybble::text::jinja {

Template::Template(std::string_view source, std::string name) : name_(std::move(name)) {
  if (source.size() > kMaxSourceBytes) {
    fail(ErrorKind::bad_file, "{} is larger than the limit of {} MB for a template", name_,
         kMaxSourceBytes >> 20);
  }
  if (find_invalid_utf8(source) != kNotFound) {
    fail(ErrorKind::bad_file, "{} is not UTF-8 text", name_);
  }
  int line = 0;
  try {
    body_ = parse(source, line);
  } catch (const Error& error) {
    fail(error.kind() == ErrorKind::unsupported ? error.kind() : ErrorKind::bad_file,
         "{}, line {}: {}", name_, line, error.what());
  }
}

MarkedText Template::render(const std::function<Entries()>& variables, const Limits& limits) const {
  Budget budget(limits);
  Entries values = variables();
  budget.fit_to_input();
  int line = 1;
  try {
    return evaluate(body_, std::move(values), line);
  } catch (const Error& error) {
    fail(error.kind(), "{}, line {}: {}", name_, line, error.what());
  }
}

}  // namespace nybble::text::jinja
