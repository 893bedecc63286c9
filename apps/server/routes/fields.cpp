#include "server/routes/fields.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "server/routes/refusal.h"

namespace nybble::server {
namespace {

constexpr JsonLimits kBodyLimits{
    .depth = kMaxBodyDepth, .values = kMaxBodyValues, .keys = kMaxObjectKeys};

std::string describe_value(const Json* value) {
  if (value == nullptr) return "missing";
  if (value->is_string()) return excerpt(value->get_ref<const std::string&>());
  if (value->is_array()) return fmt::format("a list of {}", value->size());
  return value->is_object() ? "an object" : dump_json(*value);
}

[[noreturn]] void reject_value(const std::string& path, std::string_view wanted,
                               const Json* value) {
  throw Refusal(400,
                fmt::format("{} must be {}, but is {}", path.empty() ? "the body" : path, wanted,
                            describe_value(value)),
                path, value == nullptr ? "missing_required_parameter" : "invalid_value");
}

}  // namespace

void check_json_extent(std::string_view text, std::string_view source) {
  try {
    check_json_limits(text, source, kBodyLimits);
  } catch (const Error& error) {
    throw Refusal(400, error.what());
  }
}

Json parse_limited(std::string_view text, std::string_view source) {
  try {
    return parse_exact_json(text, source, kBodyLimits);
  } catch (const Error& error) {
    throw Refusal(400, error.what());
  }
}

std::string excerpt(std::string_view text) {
  constexpr std::size_t kShownBytes = 80;
  return dump_json(std::string(text.substr(0, kShownBytes)) +
                   (text.size() > kShownBytes ? "..." : ""));
}

bool is_token_list(const Json& value, int vocabulary) {
  return value.is_array() && std::all_of(value.begin(), value.end(), [&](const Json& id) {
           return id.is_number_unsigned() && std::cmp_less(id.get<std::uint64_t>(), vocabulary);
         });
}

Fields::Fields(const Json& value, std::string path) : object_(&value), path_(std::move(path)) {
  if (!value.is_object()) reject_value(path_, "an object", &value);
}

std::string Fields::path_of(std::string_view name) const {
  return fmt::format("{}{}{}", path_, path_.empty() ? "" : ".", name);
}

const Json* Fields::find(std::string_view name) const {
  const auto found = object_->find(std::string(name));
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

std::optional<bool> Fields::flag(std::string_view name) const {
  const Json* value = find(name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_boolean()) reject(name, "true or false");
  return value->get<bool>();
}

std::optional<int> Fields::whole(std::string_view name, int least, int most) const {
  const Json* value = find(name);
  if (value == nullptr) return std::nullopt;
  const double given = value->is_number() ? value->get<double>() : 0.5;
  if (given != std::floor(given) || given < least || given > most) {
    reject(name, fmt::format("a whole number from {} to {}", least, most));
  }
  return static_cast<int>(given);
}

std::optional<std::uint64_t> Fields::bits(std::string_view name) const {
  const Json* value = find(name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_number_integer()) reject(name, "a whole number of at most 64 bits");
  return value->get<std::uint64_t>();
}

std::optional<float> Fields::number(std::string_view name, double least, double most) const {
  const Json* value = find(name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_number() || value->get<double>() < least || value->get<double>() > most) {
    reject(name, fmt::format("a number from {} to {}", least, most));
  }
  return value->get<float>();
}

std::optional<std::string> Fields::text(std::string_view name) const {
  return find(name) == nullptr ? std::nullopt : std::optional(required_text(name));
}

std::string Fields::required_text(std::string_view name) const {
  const Json* value = find(name);
  if (value == nullptr || !value->is_string()) reject(name, "a string");
  return value->get<std::string>();
}

Fields Fields::object(std::string_view name) const {
  static const Json kEmpty = Json::object();
  const Json* value = find(name);
  return Fields(value == nullptr ? kEmpty : *value, path_of(name));
}

std::vector<Fields> Fields::objects(std::string_view name) const {
  std::vector<Fields> items;
  const Json* list = find(name);
  if (list == nullptr) return items;
  if (!list->is_array()) reject(name, "a list");
  for (const Json& item : *list) {
    items.emplace_back(item, fmt::format("{}[{}]", path_of(name), items.size()));
  }
  return items;
}

std::vector<std::string> Fields::texts(std::string_view name, std::size_t most) const {
  std::vector<std::string> items;
  const Json* list = find(name);
  if (list == nullptr) return items;
  if (list->is_string()) return {list->get<std::string>()};
  if (!list->is_array() || list->size() > most) {
    reject(name, fmt::format("a string or a list of at most {}", most));
  }
  for (const Json& item : *list) {
    if (!item.is_string()) {
      reject_value(fmt::format("{}[{}]", path_of(name), items.size()), "a string", &item);
    }
    items.push_back(item.get<std::string>());
  }
  return items;
}

void Fields::reject(std::string_view name, std::string_view wanted) const {
  reject_value(path_of(name), wanted, find(name));
}

void Fields::refuse(std::string_view name, std::string_view why) const {
  throw Refusal(400, fmt::format("{} is not supported: {}", path_of(name), why), path_of(name),
                "unsupported_parameter");
}

void Fields::refuse_unless(std::string_view name, const Json& neutral, std::string_view why) const {
  const Json* value = find(name);
  if (value == nullptr || *value == neutral || *value == "") return;
  if (!value->is_array() || !value->empty()) refuse(name, why);
}

}  // namespace nybble::server
