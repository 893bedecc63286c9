#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace nybble::server {

using Json = nlohmann::ordered_json;

inline constexpr std::size_t kMaxBodyDepth = 64;
inline constexpr std::size_t kMaxBodyValues = 500'000;
inline constexpr std::size_t kMaxObjectKeys = 4096;  // keeping their order costs their square

// Both throw a Refusal that names `source`. The limits hold before any value is built: a few
// megabytes of text can be gigabytes, or minutes, of them. Only dump_json() can write an integer
// beyond 64 bits, which keeps its digits.
void check_json_extent(std::string_view text, std::string_view source);
Json parse_limited(std::string_view text, std::string_view source);

// A user's text for a message: quoted, escaped and cut short.
std::string excerpt(std::string_view text);

bool is_token_list(const Json& value, int vocabulary);

// Reads an object of a request. A null field is an absent one, and a field that is wrong throws a
// Refusal with its whole path.
class Fields {
 public:
  // `value` must outlive this. `path` is empty for the body itself.
  explicit Fields(const Json& value, std::string path = {});

  const Json& json() const { return *object_; }
  std::string path_of(std::string_view name) const;
  const Json* find(std::string_view name) const;

  std::optional<bool> flag(std::string_view name) const;
  std::optional<int> whole(std::string_view name, int least,
                           int most = std::numeric_limits<int>::max()) const;
  std::optional<std::uint64_t> bits(std::string_view name) const;  // signed or not
  std::optional<float> number(std::string_view name, double least, double most) const;
  std::optional<std::string> text(std::string_view name) const;
  std::string required_text(std::string_view name) const;

  // These give an empty one for an absent field.
  Fields object(std::string_view name) const;
  std::vector<Fields> objects(std::string_view name) const;
  // A string, or a list of them.
  std::vector<std::string> texts(std::string_view name, std::size_t most) const;

  // "NAME must be WANTED, but is ..."
  [[noreturn]] void reject(std::string_view name, std::string_view wanted) const;
  // "NAME is not supported: WHY"
  [[noreturn]] void refuse(std::string_view name, std::string_view why) const;
  // Refuses the field unless it is absent, empty or `neutral`, which asks for nothing.
  void refuse_unless(std::string_view name, const Json& neutral, std::string_view why) const;

 private:
  const Json* object_;
  std::string path_;
};

}  // namespace nybble::server
