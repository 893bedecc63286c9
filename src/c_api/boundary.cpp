#include "c_api/boundary.h"

#include <algorithm>
#include <cstring>
#include <new>

#include "base/error.h"

namespace nybble::c_api {
namespace {

constexpr std::size_t kLargestStruct = 1024;

thread_local std::string last_message;
thread_local const char* last_error = "";

nybble_status record(nybble_status status, const char* message) noexcept {
  try {
    last_message = message;
    last_error = last_message.c_str();
  } catch (const std::bad_alloc&) {
    last_error = "out of memory";
  }
  return status;
}

// C numbers the kinds in the same order, after NYBBLE_OK.
constexpr nybble_status status_of(ErrorKind kind) { return static_cast<nybble_status>(kind) + 1; }
static_assert(status_of(ErrorKind::internal) == NYBBLE_ERROR_INTERNAL);

void check_size(const SizedStruct& type, std::size_t size) {
  if (size < type.first_size || size > kLargestStruct) {
    fail(ErrorKind::invalid_argument,
         "the size of a {0} is {1}, which no version has; start it with {0}_init(&x, sizeof x)",
         type.name, size);
  }
}

}  // namespace

nybble_status status_of_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return record(status_of(error.kind()), error.what());
  } catch (const std::bad_alloc&) {
    return record(NYBBLE_ERROR_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return record(NYBBLE_ERROR_INTERNAL, error.what());
  } catch (...) {
    return record(NYBBLE_ERROR_INTERNAL, "an exception of unknown type, perhaps from a callback");
  }
}

void refuse_null(std::string_view name) { fail(ErrorKind::invalid_argument, "{} is NULL", name); }

void check_array(const void* items, std::size_t count, std::string_view name, std::size_t most) {
  if (count > most) {
    fail(ErrorKind::invalid_argument, "{} has a count of {}; the most is {}", name, count, most);
  }
  if (items == nullptr && count > 0) refuse_null(name);
}

std::vector<std::string> strings_of(const char* const* items, std::size_t count,
                                    std::string_view name) {
  std::vector<std::string> strings;
  for (const char* item : array_of(items, count, name, kMostListed)) {
    strings.push_back(string_of(item, fmt::format("{}[{}]", name, strings.size())));
  }
  return strings;
}

void SizedStruct::initialize(void* theirs, std::size_t their_size) const {
  if (theirs == nullptr) refuse_null(name);
  check_size(*this, their_size);
  std::memset(theirs, 0, their_size);
  std::memcpy(theirs, defaults, std::min(size, their_size));
  std::memcpy(theirs, &their_size, sizeof their_size);
}

void SizedStruct::read(const void* theirs, void* ours) const {
  if (theirs == nullptr) refuse_null(name);
  std::size_t their_size = 0;
  std::memcpy(&their_size, theirs, sizeof their_size);
  check_size(*this, their_size);
  const std::span bytes(static_cast<const char*>(theirs), their_size);
  const std::size_t known = std::min(size, their_size);
  if (std::ranges::any_of(bytes.subspan(known), [](char byte) { return byte != 0; })) {
    fail(ErrorKind::unsupported, "a {} sets a field that Nybble {} does not have; upgrade it", name,
         nybble_version());
  }
  std::memcpy(ours, defaults, size);
  std::memcpy(ours, theirs, known);
}

}  // namespace nybble::c_api

const char* nybble_last_error() { return nybble::c_api::last_error; }

const char* nybble_version() { return NYBBLE_VERSION; }
