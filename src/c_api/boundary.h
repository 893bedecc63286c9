#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "nybble/error.h"
#include "nybble/nybble.h"

// What every function of the C API needs: exceptions into statuses, and checked arguments.
namespace nybble::c_api {

// Only inside a catch block. Sets this thread's message.
nybble_status status_of_exception() noexcept;

template <typename Action>
nybble_status guard(const Action& action) noexcept {
  try {
    action();
    return NYBBLE_OK;
  } catch (...) {
    return status_of_exception();
  }
}

[[noreturn]] void refuse_null(std::string_view name);

template <typename T>
T& required(T* pointer, std::string_view name) {
  if (pointer == nullptr) refuse_null(name);
  return *pointer;
}

// Sets *result to what `make` returns, or to null.
template <typename T, typename Make>
nybble_status produce(T** result, const Make& make) noexcept {
  return guard([&] {
    required(result, "the pointer for the result") = nullptr;
    *result = make();
  });
}

inline std::string string_of(const char* text, std::string_view name) {
  return &required(text, name);
}

template <typename T>
std::optional<T> if_set(T value) {
  return value == static_cast<T>(NYBBLE_UNSET) ? std::nullopt : std::optional(value);
}

// The limits stop a negative or unset count before anything is read.
inline constexpr std::size_t kMostItems = INT32_MAX;
inline constexpr std::size_t kMostListed = 1 << 20;  // strings or messages

void check_array(const void* items, std::size_t count, std::string_view name, std::size_t most);

template <typename T>
std::span<const T> array_of(const T* items, std::size_t count, std::string_view name,
                            std::size_t most = kMostItems) {
  check_array(items, count, name, most);
  return {items, count};
}

template <typename T>
std::vector<T> copy_of(const T* items, std::size_t count, std::string_view name,
                       std::size_t most = kMostItems) {
  check_array(items, count, name, most);
  return {items, items + count};
}

std::vector<std::string> strings_of(const char* const* items, std::size_t count,
                                    std::string_view name);

// A struct that callers fill. Theirs may be shorter or longer than ours, and a field that it lacks
// takes its default.
struct SizedStruct {
  std::string_view name;
  std::size_t first_size;  // in the first release
  std::size_t size;
  const void* defaults;  // a whole struct of ours

  void initialize(void* theirs, std::size_t their_size) const;
  void read(const void* theirs, void* ours) const;
};

}  // namespace nybble::c_api
