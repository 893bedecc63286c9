#include "base/unicode.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "nybble/error.h"

namespace nybble {
namespace {

using namespace std::string_view_literals;

TEST(Unicode, ReadsUtf16InEitherOrder) {
  EXPECT_EQ(decode_text("\xFF\xFEx\0\xAC\x20\x3D\xD8\0\xDE"sv, "f"), "x€😀");
  EXPECT_EQ(decode_text("\xFE\xFF\0x\x20\xAC\xD8\x3D\xDE\0"sv, "f"), "x€😀");
  EXPECT_EQ(decode_text("\xFF\xFE", "f"), "");
}

TEST(Unicode, SaysWhereUtf16HasHalfACharacter) {
  for (const std::string_view bytes :
       {"\xFF\xFEx\0\x3D\xD8"sv, "\xFF\xFEx\0\x3D\xD8y\0"sv, "\xFF\xFEx\0\0\xDEy\0"sv}) {
    EXPECT_THAT([&] { decode_text(bytes, "f"); },
                ::testing::ThrowsMessage<Error>(::testing::HasSubstr("invalid UTF-16 at byte 2")));
  }
}

TEST(Unicode, FindsTheFirstByteThatIsNotUtf8) {
  EXPECT_EQ(find_invalid_utf8("x\0é€😀\xF4\x8F\xBF\xBF"sv), std::string_view::npos);
  // A stray byte, two overlong forms, a surrogate, a code above U+10FFFF, and half a character.
  for (const char* invalid :
       {"\x80", "\xC0\x80", "\xE0\x80\x80", "\xED\xA0\x80", "\xF4\x90\x80\x80", "\xE2\x82"}) {
    EXPECT_EQ(find_invalid_utf8(std::string("é") + invalid), 2U);
  }
}

TEST(Unicode, JoinsOnlyAHighSurrogateWithALowOne) {
  EXPECT_EQ(surrogate_pair(0xD83D, 0xDE00), U'😀');
  EXPECT_FALSE(surrogate_pair(0xDE00, 0xD83D));
  EXPECT_FALSE(surrogate_pair(0xD83D, 'x'));
  EXPECT_FALSE(surrogate_pair('x', 'y'));
}

}  // namespace
}  // namespace nybble
