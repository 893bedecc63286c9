#include "grammar/document.h"

#include <algorithm>
#include <array>
#include <climits>
#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/percent_coding.h"
#include "grammar/regex.h"

namespace nybble::text::schema {
namespace {

constexpr std::size_t kMostSchemaBytes = 1 << 20;

std::optional<std::string> pointer_to(const Json& target, const Json& from) {
  if (&target == &from) return "";
  if (!from.is_structured()) return std::nullopt;
  for (const auto& item : from.items()) {
    if (const auto rest = pointer_to(target, item.value())) return "/" + item.key() + *rest;
  }
  return std::nullopt;
}

}  // namespace

Json parse_request_json(std::string_view text, std::string_view name) {
  if (text.size() > kMostSchemaBytes) {
    fail(ErrorKind::invalid_argument, "{} has {} bytes; the limit is {}", name, text.size(),
         kMostSchemaBytes);
  }
  try {
    return parse_exact_json(text, name);
  } catch (const Error& error) {
    throw Error(ErrorKind::invalid_argument, error.what());
  }
}

Document::Document(const Json& root, std::string name, Budget& budget, bool lenient)
    : root_(root), name_(std::move(name)), budget_(budget), lenient_(lenient) {
  index(root, &root);
}

void Document::index(const Json& value, const Json* base) {
  if (!value.is_structured()) return;
  if (const auto id = value.find("$id"); id != value.end() && id->is_string()) {
    named_.emplace(id->get<std::string>(), &value);
    if (!id->get_ref<const std::string&>().starts_with('#')) base = &value;
  }
  if (const auto anchor = value.find("$anchor"); anchor != value.end() && anchor->is_string()) {
    named_.emplace("#" + anchor->get<std::string>(), &value);
  }
  if (value.contains("$ref")) bases_.emplace(&value, base);
  for (const Json& item : value) index(item, base);
}

const Json* Document::get(const Json& schema, const char* keyword, Wanted wanted) const {
  budget_.spend(1 + schema.size() / 4);
  const auto found = schema.find(keyword);
  if (found == schema.end()) return nullptr;
  const auto kinds = std::to_array<std::pair<bool, std::string_view>>({
      {found->is_string(), "a string"},
      {is_any_number(*found), "a number"},
      {found->is_boolean(), "true or false"},
      {found->is_array(), "a list"},
      {found->is_object(), "an object"},
  });
  if (const auto& [fits, kind] = kinds[static_cast<std::size_t>(wanted)]; !fits) {
    refuse(ErrorKind::invalid_argument, schema, fmt::format("{} must be {}", keyword, kind));
  }
  return &*found;
}

int Document::count(const Json& schema, const char* keyword, int fallback) const {
  const Json* found = get(schema, keyword, Wanted::number);
  if (found == nullptr) return fallback;
  const auto value = nearest_double(*found);
  if (value < 0 || value != std::floor(value)) {
    refuse(ErrorKind::invalid_argument, schema,
           fmt::format("{} must be a whole number, 0 or more", keyword));
  }
  return static_cast<int>(std::min<double>(value, INT_MAX));
}

const Json& Document::resolve(const Json& schema) const {
  const auto& reference = schema.at("$ref").get_ref<const std::string&>();
  if (const auto named = named_.find(reference); named != named_.end()) return *named->second;
  const std::size_t mark = std::min(reference.find('#'), reference.size());
  const Json* base = bases_.at(&schema);
  if (mark > 0) {
    const auto named = named_.find(reference.substr(0, mark));
    if (named == named_.end()) {
      refuse(ErrorKind::unsupported, schema,
             fmt::format("the $ref \"{}\" leaves the schema; put its target in $defs", reference));
    }
    base = named->second;
  }
  try {
    const std::string pointer = reference.substr(std::min(mark + 1, reference.size()));
    return base->at(Json::json_pointer(percent_decoded(pointer)));
  } catch (const Json::exception&) {
    refuse(ErrorKind::invalid_argument, schema,
           fmt::format("the $ref \"{}\" points to nothing", reference));
  }
}

const Keywords& Document::keywords(const Json& schema) {
  if (const auto known = keywords_.find(&schema); known != keywords_.end()) return known->second;
  return keywords_.emplace(&schema, Keywords::read(schema, *this)).first->second;
}

KeyTest Document::key_test(const std::string& key) {
  return [this, &key](const std::string& source) { return pattern(source).accepts(key); };
}

const Automaton& Document::pattern(const std::string& source) {
  if (const auto known = patterns_.find(source); known != patterns_.end()) return known->second;
  const std::string label = fmt::format("{}: the pattern \"{}\"", name_, source);
  return patterns_.emplace(source, compile_regex(source, label, budget_)).first->second;
}

void Document::refuse(ErrorKind kind, const Json& schema, std::string_view fault) const {
  fail(kind, "{} at #{}: {}", name_, pointer_to(schema, root_).value_or(""), fault);
}

}  // namespace nybble::text::schema
