#include <algorithm>

#include "base/error.h"
#include "c_api/boundary.h"
#include "c_api/handles.h"
#include "options/from_text.h"

using namespace nybble;
using namespace nybble::c_api;

struct nybble_options {
  std::vector<std::pair<std::string, std::string>> values;  // names and texts, in the order given
};

namespace {

// False if `rows` has no such name.
bool set_row(const std::vector<Option>& rows, std::string_view name, std::string_view value) {
  const auto row = std::ranges::find(rows, name, &Option::name);
  if (row != rows.end()) set_from_text(*row, name, value);
  return row != rows.end();
}

}  // namespace

void nybble::c_api::apply_options(const nybble_options* given, const std::vector<Option>& rows,
                                  std::string_view taker) {
  if (given == nullptr) return;
  for (const auto& [name, value] : given->values) {
    if (!set_row(rows, name, value)) {
      fail(ErrorKind::invalid_argument, "{} is not an option of {}", name, taker);
    }
  }
}

nybble_status nybble_options_create(nybble_options** options) {
  return produce(options, [] { return new nybble_options; });
}

nybble_status nybble_options_set(nybble_options* options, const char* name, const char* value) {
  return guard([&] {
    auto& values = required(options, "options").values;
    const std::string key = string_of(name, "name");
    const std::string text = string_of(value, "value");
    // Tried here, so that the call with the mistake is the one that fails.
    LoadOptions load;
    Request request;
    if (!set_row(options_of(load), key, text) && !set_row(options_of(request), key, text)) {
      fail(ErrorKind::invalid_argument, "Nybble {} has no option \"{}\"", nybble_version(), key);
    }
    values.emplace_back(key, text);
  });
}

void nybble_options_free(nybble_options* options) { delete options; }
