// hub_driver ID [--no-weights] [--projector] [--cancel FILE]: prints the path, for test_hub.py.
// hub_driver --is-id TEXT...: prints 1 or 0 for each.

#include <algorithm>
#include <iostream>
#include <vector>

#include "hub/hub.h"
#include "nybble/error.h"

int main(int count, char** words) {
  const std::vector<std::string_view> arguments(words + 1, words + count);
  if (arguments.empty()) return 2;
  if (arguments[0] == "--is-id") {
    for (std::size_t i = 1; i < arguments.size(); ++i) {
      std::cout << nybble::hub::is_model_id(arguments[i]);
    }
    return 0;
  }
  const auto has = [&](std::string_view word) { return std::ranges::count(arguments, word) > 0; };
  const auto on_progress = [&](std::string_view file, std::uint64_t done, std::uint64_t total) {
    std::cerr << "progress " << file << ' ' << done << ' ' << total << '\n';
    if (has("--cancel") && has(file) && done > 0) {
      throw nybble::Error(nybble::ErrorKind::cancelled, "cancelled");
    }
  };
  const auto on_warning = [](std::string_view text) { std::cerr << "warning: " << text << '\n'; };
  try {
    std::cout << nybble::hub::fetch(arguments[0], {!has("--no-weights"), on_progress, on_warning,
                                                   has("--projector")})
                     .string();
  } catch (const nybble::Error& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
  return 0;
}
