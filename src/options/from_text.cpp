#include "options/from_text.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/ascii.h"
#include "base/error.h"
#include "base/overloaded.h"

namespace nybble {
namespace {

[[noreturn]] void reject_text(std::string_view label, std::string_view wanted,
                              std::string_view text) {
  fail(ErrorKind::invalid_argument, "{} takes {}, not \"{}\"", label, wanted, text);
}

std::string_view without_spaces(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
}

// An empty text has one item, which is empty.
std::vector<std::string_view> comma_items(std::string_view text) {
  std::vector<std::string_view> items;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find(',', start), text.size());
    items.push_back(without_spaces(text.substr(start, end - start)));
    start = end + 1;
  }
  return items;
}

}  // namespace

template <typename Number>
Number parse_number(std::string_view label, std::string_view text, Bounds range) {
  Number value{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error == std::errc() && stop == end && range.holds(static_cast<double>(value))) return value;
  std::string wanted = range.describe();
  if (range.most == Bounds::kNoLimit && error == std::errc::result_out_of_range) {
    wanted = fmt::format("from {} to {}", range.least, std::numeric_limits<Number>::max());
  } else if (range.most == Bounds::kNoLimit && !range.excludes_least) {
    wanted = fmt::format("of at least {}", range.least);
  }
  reject_text(label, (std::is_integral_v<Number> ? "a whole number " : "a number ") + wanted, text);
}

template int parse_number(std::string_view, std::string_view, Bounds);
template double parse_number(std::string_view, std::string_view, Bounds);

std::vector<int> parse_numbers(std::string_view label, std::string_view text, Bounds range) {
  std::vector<int> numbers;
  for (const auto item : comma_items(text))
    numbers.push_back(parse_number<int>(label, item, range));
  return numbers;
}

std::size_t parse_bytes(std::string_view label, std::string_view text) {
  const std::string lower = lowercased(text);
  const std::size_t digits = std::min(lower.find_first_not_of("0123456789."), lower.size());
  const std::string_view unit = without_spaces(std::string_view(lower).substr(digits));
  const std::size_t power = unit.empty() ? 0 : std::string_view("kmgt").find(unit[0]) + 1;
  const std::string_view rest = unit.substr(power > 0 ? 1 : 0);
  double count = 0;
  const auto [stop, error] = std::from_chars(lower.data(), lower.data() + digits, count);
  const double bytes = count * std::pow(rest == "ib" ? 1024 : 1000, power);
  if (error != std::errc() || stop != lower.data() + digits || bytes < 1e6 || bytes > 1e18 ||
      !(rest.empty() || rest == "b" || (rest == "ib" && power > 0))) {
    reject_text(label, "a size such as 900M or 3.5G", text);
  }
  return static_cast<std::size_t>(bytes);
}

void set_from_text(const Option& option, std::string_view label, std::string_view text) {
  const auto word = [&] {
    if (text.empty()) fail(ErrorKind::invalid_argument, "{} is empty", label);
    return text;
  };
  const Overloaded store{
      [&](bool* on) {
        if (text != "true" && text != "false") reject_text(label, "true or false", text);
        *on = text == "true";
      },
      [&](int* number) { *number = parse_number<int>(label, text, option.range); },
      [&](std::size_t* bytes) { *bytes = parse_bytes(label, text); },
      [&]<typename T>(std::optional<T>* number) {
        *number = parse_number<T>(label, text, option.range);
      },
      [&](std::string* string) { *string = word(); },
      [&](std::filesystem::path* path) { *path = std::u8string(word().begin(), text.end()); },
      [&](std::vector<std::string>* strings) { strings->emplace_back(word()); },
      [&](std::vector<TokenId>* ids) {
        for (const TokenId id : parse_numbers(label, text, {})) ids->push_back(id);
      },
      [&](std::vector<TokenScore>* scores) {
        for (const std::string_view item : comma_items(text)) {
          const std::size_t mark = item.find('=');
          if (mark == std::string_view::npos)
            reject_text(label, "a list such as 15=2.5,99=-100", text);
          scores->push_back({parse_number<TokenId>(label, item.substr(0, mark), {}),
                             parse_number<float>(label, item.substr(mark + 1), option.range)});
        }
      }};
  std::visit(store, option.member);
}

}  // namespace nybble
