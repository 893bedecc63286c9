#pragma once

#include <cstdint>
#include <string>

namespace nybble::text {

// Turns one reply's tokens into text as they come. Special tokens give none.
class Detokenizer {
 public:
  virtual ~Detokenizer() = default;

  // Appends whole characters only, holding back the bytes of an unfinished one. Allocates nothing
  // while `out` has room.
  virtual void push(std::int32_t token, std::string& out) = 0;

  // Appends what was held back, with U+FFFD for bytes that are no character.
  virtual void finish(std::string& out) = 0;
};

}  // namespace nybble::text
