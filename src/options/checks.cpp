#include "options/checks.h"

#include <algorithm>

#include "base/error.h"
#include "base/overloaded.h"

namespace nybble {
namespace {

// In these two, both arguments are the same row, of two structs.
bool same_value(const Option& one, const Option& other) {
  return std::visit([&]<typename T>(T* value) { return *value == *std::get<T*>(other.member); },
                    one.member);
}

void copy_value(const Option& from, const Option& to) {
  std::visit([&]<typename T>(T* value) { *std::get<T*>(to.member) = *value; }, from.member);
}

// Calls visit(row, the same row of a default struct) for each given option.
template <typename Options, typename Visit>
void for_each_given(Options& options, const Visit& visit) {
  Options defaults;
  const std::vector<Option> rows = options_of(options);
  const std::vector<Option> usual = options_of(defaults);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (!same_value(rows[i], usual[i])) visit(rows[i], usual[i]);
  }
}

void check_value(const Option& option, const Option& /*usual*/) {
  const auto check_number = [&](auto value, std::string_view part = "",
                                std::string_view or_else = "") {
    if (option.range.holds(static_cast<double>(value))) return;
    fail(ErrorKind::invalid_argument, "{}{} is {}, but must be {}{}", part, option.name, value,
         option.allowed(), or_else);
  };
  std::visit(
      Overloaded{[&](int* value) {
                   check_number(*value, "", option.range.holds(0) ? "" : ", or 0 for the default");
                 },
                 [&]<typename T>(std::optional<T>* value) { check_number(**value); },
                 [&](std::vector<TokenScore>* scores) {
                   for (const auto& score : *scores) check_number(score.value, "a value of ");
                 },
                 [&](std::string* text) {
                   if (option.choices.empty() || std::ranges::count(option.choices, *text) > 0)
                     return;
                   fail(ErrorKind::invalid_argument, "{} is \"{}\", but must be {}", option.name,
                        *text, option.allowed());
                 },
                 [](auto*) {}},
      option.member);
}

}  // namespace

void check_options(LoadOptions options) { for_each_given(options, check_value); }

void check_options(const Request& request) {
  // The rows are only read, and a copy would take the prompt and the images along.
  for_each_given(const_cast<Request&>(request), check_value);
}

void check_sampling(const Sampling& sampling) { check_options(Request{.sampling = sampling}); }

std::string_view first_given(LoadOptions options, Traits traits) {
  std::string_view first;
  for_each_given(options, [&](const Option& option, const Option&) {
    if (first.empty() && option.has(traits)) first = option.name;
  });
  return first;
}

LoadOptions without(LoadOptions options, Traits traits) {
  for_each_given(options, [&](const Option& option, const Option& usual) {
    if (option.has(traits)) copy_value(usual, option);
  });
  return options;
}

LoadOptions only(LoadOptions options, Traits traits) {
  for_each_given(options, [&](const Option& option, const Option& usual) {
    if (!option.has(traits)) copy_value(usual, option);
  });
  return options;
}

LoadOptions options_for_reload(LoadOptions loaded, LoadOptions wanted) {
  LoadOptions defaults;
  const std::vector<Option> usual = options_of(defaults);
  const std::vector<Option> before = options_of(loaded);
  const std::vector<Option> after = options_of(wanted);
  for (std::size_t i = 0; i < after.size(); ++i) {
    if (after[i].has(trait::kReload)) continue;
    if (!same_value(after[i], usual[i]) && !same_value(after[i], before[i])) {
      fail(ErrorKind::invalid_argument,
           "the option {} is fixed once the weights are loaded; load the model again to change it",
           after[i].name);
    }
    copy_value(before[i], after[i]);
  }
  return wanted;
}

void fill_unset(Sampling& sampling, Sampling defaults) {
  Sampling unset;
  const std::vector<Option> none = options_of(unset);
  const std::vector<Option> rows = options_of(sampling);
  const std::vector<Option> fallback = options_of(defaults);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (same_value(rows[i], none[i])) copy_value(fallback[i], rows[i]);
  }
}

}  // namespace nybble
