#include "tokenizer/huggingface/settings.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/paths.h"
#include "base/text_file.h"
#include "tokenizer/vocabulary.h"

namespace nybble::text::huggingface {
namespace {

[[noreturn]] void wrong_type(const Json& value, std::string_view key, std::string_view wanted) {
  fail(ErrorKind::bad_file, "\"{}\" must be {}, but is {}", key, wanted,
       value.is_null() ? "missing" : value.dump(-1, ' ', true).substr(0, 60));
}

}  // namespace

void check_not_pointer(std::string_view bytes, const std::filesystem::path& path) {
  if (!bytes.starts_with("version https://git-lfs")) return;
  fail(ErrorKind::bad_file,
       "{} is a Git LFS pointer, not the file itself; run `git lfs pull` in its folder",
       path.string());
}

std::string read_model_text(const std::filesystem::path& path) {
  std::string text = read_text_file(path);
  check_not_pointer(text, path);
  return text;
}

Json read_optional_object(const std::filesystem::path& path) {
  if (!is_present(path)) return Json::object();
  Json value = read_json_file(path);
  if (!value.is_object()) fail(ErrorKind::bad_file, "{} is not a JSON object", path.string());
  return value;
}

const Json& member(const Json& object, std::string_view key) {
  static const Json kNull;
  if (!object.is_object() && !object.is_null()) {
    fail(ErrorKind::bad_file, "expected an object with \"{}\", but found a JSON {}", key,
         object.type_name());
  }
  const auto found = object.find(std::string(key));
  return found == object.end() ? kNull : *found;
}

const Json& list_member(const Json& object, std::string_view key) {
  const Json& value = member(object, key);
  if (!value.is_array() && !value.is_null()) wrong_type(value, key, "a list");
  return value;
}

const std::string& string_member(const Json& object, std::string_view key) {
  const Json& value = member(object, key);
  if (!value.is_string()) wrong_type(value, key, "a string");
  return value.get_ref<const std::string&>();
}

std::string string_member(const Json& object, std::string_view key, std::string_view absent) {
  return member(object, key).is_null() ? std::string(absent) : string_member(object, key);
}

bool flag_member(const Json& object, std::string_view key, bool absent) {
  const Json& value = member(object, key);
  if (value.is_null()) return absent;
  if (!value.is_boolean()) wrong_type(value, key, "true or false");
  return value.get<bool>();
}

std::int32_t small_count(const Json& value, std::string_view what) {
  const double number = value.is_number() ? value.get<double>() : -1;
  if (number < 0 || number > kMaxTokenId || number != std::floor(number)) {
    wrong_type(value, what, fmt::format("a whole number from 0 to {}", kMaxTokenId));
  }
  return static_cast<std::int32_t>(number);
}

}  // namespace nybble::text::huggingface
