#pragma once

#include <gtest/gtest.h>

#include <string>
#include <string_view>

#include "nybble/error.h"
#include "tokenizer/marked_text.h"

namespace nybble::text {

// The text with «» around each quoted range.
inline std::string show_marks(const MarkedText& marked) {
  std::string shown;
  std::size_t at = 0;
  for (const ByteRange& range : marked.quoted) {
    EXPECT_TRUE(at <= range.begin && range.begin < range.end && range.end <= marked.text.size());
    shown += marked.text.substr(at, range.begin - at) + "«";
    shown += marked.text.substr(range.begin, range.end - range.begin) + "»";
    at = range.end;
  }
  return shown + marked.text.substr(at);
}

template <typename Action>
testing::AssertionResult fails_with(std::string_view part, Action action) {
  try {
    action();
  } catch (const Error& error) {
    if (std::string_view(error.what()).find(part) != std::string_view::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "wanted \"" << part << "\" in: " << error.what();
  }
  return testing::AssertionFailure() << "no error; wanted \"" << part << '"';
}

}  // namespace nybble::text
