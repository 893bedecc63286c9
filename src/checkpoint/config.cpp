#include "checkpoint/config.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/text_file.h"

namespace nybble {
namespace {

using nlohmann::json;

std::string must_be(std::string_view expected, const json& value) {
  constexpr std::size_t kLongestQuote = 60;
  std::string quote = value.dump(-1, ' ', /*ensure_ascii=*/true, json::error_handler_t::replace);
  if (quote.size() > kLongestQuote) quote = quote.substr(0, kLongestQuote) + "...";
  return fmt::format("is {}, but must be {}", quote, expected);
}

template <typename T>
std::string describe(std::string_view kind, Range<T> range) {
  if (range.low == Range<T>{}.low) return std::string(kind);
  return fmt::format("{} from {} to {}", kind, range.low, range.high);
}

}  // namespace

Config::Config(std::shared_ptr<const json> object, std::string source, std::string prefix)
    : object_(std::move(object)), source_(std::move(source)), prefix_(std::move(prefix)) {}

Config Config::read(const std::filesystem::path& file) {
  return parse(read_text_file(file), file.string());
}

Config Config::parse(std::string_view json, std::string source) {
  nlohmann::json object = parse_json(json, source);
  return of(std::move(object), std::move(source));
}

Config Config::of(json object, std::string source) {
  if (!object.is_object()) {
    fail(ErrorKind::bad_file, "{} {}", source, must_be("a JSON object", object));
  }
  return {std::make_shared<const json>(std::move(object)), std::move(source), ""};
}

std::string Config::json_text() const {
  return object_->dump(2, ' ', /*ensure_ascii=*/false, json::error_handler_t::replace) + '\n';
}

bool Config::empty() const { return object_->empty(); }

bool Config::is_null(std::string_view key) const { return object_->contains(key) && !has(key); }

std::optional<int> Config::integer(std::string_view key, Range<int> range) const {
  const json* value = find(key);
  if (value == nullptr) return std::nullopt;
  return to_integer(key, *value, range);
}

std::optional<double> Config::number(std::string_view key, Range<double> range) const {
  const json* value = find(key);
  if (value == nullptr) return std::nullopt;
  return to_number(key, *value, range);
}

std::optional<bool> Config::flag(std::string_view key) const {
  const json* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (value->is_boolean()) return value->get<bool>();
  if (*value != 0 && *value != 1) reject(key, must_be("true or false", *value));
  return *value == 1;
}

std::optional<std::string> Config::text(std::string_view key) const {
  const json* value = find(key);
  if (value == nullptr) return std::nullopt;
  return to_text(key, *value);
}

std::vector<int> Config::integers(std::string_view key, Range<int> range) const {
  std::vector<int> values;
  for (const json* item : items(key)) values.push_back(to_integer(key, *item, range));
  return values;
}

std::vector<double> Config::numbers(std::string_view key, Range<double> range) const {
  std::vector<double> values;
  for (const json* item : items(key)) values.push_back(to_number(key, *item, range));
  return values;
}

std::vector<std::string> Config::texts(std::string_view key) const {
  std::vector<std::string> values;
  for (const json* item : items(key)) values.push_back(to_text(key, *item));
  return values;
}

Config Config::section(std::string_view key) const {
  const json* value = find(key);
  if (value != nullptr && !value->is_object()) reject(key, must_be("an object", *value));
  return {value != nullptr ? std::shared_ptr<const json>(object_, value)
                           : std::make_shared<const json>(json::object()),
          source_, fmt::format("{}{}.", prefix_, key)};
}

std::vector<std::string> Config::keys() const {
  std::vector<std::string> keys;
  for (const auto& item : object_->items()) keys.push_back(item.key());
  return keys;
}

void Config::reject(std::string_view key, std::string_view problem, ErrorKind kind) const {
  fail(kind, "{}: {}{} {}", source_, prefix_, key, problem);
}

const json* Config::find(std::string_view key) const {
  const auto found = object_->find(key);
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

std::vector<const json*> Config::items(std::string_view key) const {
  const json* value = find(key);
  if (value == nullptr) return {};
  if (!value->is_array()) return {value};
  std::vector<const json*> items;
  for (const json& item : *value) items.push_back(&item);
  return items;
}

int Config::to_integer(std::string_view key, const json& value, Range<int> range) const {
  const double number = value.is_number() ? value.get<double>() : std::nan("");
  if (number != std::floor(number) || number < range.low || number > range.high) {
    reject(key, must_be(describe("a whole number", range), value));
  }
  return static_cast<int>(number);
}

double Config::to_number(std::string_view key, const json& value, Range<double> range) const {
  if (!value.is_number() || value.get<double>() < range.low || value.get<double>() > range.high) {
    reject(key, must_be(describe("a number", range), value));
  }
  return value.get<double>();
}

std::string Config::to_text(std::string_view key, const json& value) const {
  if (!value.is_string()) reject(key, must_be("a string", value));
  return value.get<std::string>();
}

}  // namespace nybble
