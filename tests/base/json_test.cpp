#include "base/json.h"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <string>

#include "base/error.h"

namespace nybble {
namespace {

TEST(ExactJson, IntegersOfAnyLengthKeepTheirDigits) {
  const std::string text =
      R"({"z":[123456789012345678901234,{"a":-9223372036854775809}],"b":18446744073709551616})";
  const auto value = parse_exact_json(text, "test");
  EXPECT_EQ(dump_json(value), text);
  EXPECT_EQ(long_integer_digits(value["z"][1]["a"]), "-9223372036854775809");
  EXPECT_EQ(long_integer_digits(value["z"]), std::nullopt);
}

TEST(ExactJson, AllElseIsReadAndWrittenAsTheLibraryDoes) {
  for (const std::string text :
       {R"({"b": [], "a": {}, "b": [[1, [null]], {"\n\"": true}], "c": "é\ud83d\ude00"})",
        "[18446744073709551615, -9223372036854775808, 1e30, 2.50, -0, false]", "7", "\"\""}) {
    const auto expected = nlohmann::ordered_json::parse(text);
    EXPECT_EQ(parse_exact_json(text, "test"), expected);
    EXPECT_EQ(dump_json(expected), expected.dump());
  }
  for (const char* broken : {"", "[1,", "{\"a\"}", "1 2", "\"\\"}) {
    EXPECT_THROW(parse_exact_json(broken, "test"), Error) << broken;
  }
}

TEST(OrderedJson, HalfACharacterBecomesTheReplacementCharacter) {
  const auto read = [](const std::string& inside) {
    return parse_ordered_json('"' + inside + '"', "test").get<std::string>();
  };
  EXPECT_EQ(read(R"(a\ud83d)"), "a\uFFFD");
  EXPECT_EQ(read(R"(\uDE00b)"), "\uFFFDb");
  EXPECT_EQ(read(R"(\ud83d\ud83d\ude00\ud83d\u0041)"), "\uFFFD😀\uFFFDA");
  EXPECT_EQ(read(R"(\\ud83d)"), R"(\ud83d)");
  EXPECT_EQ(read("😀東\xF0\x9F\x98"), "😀東\uFFFD");
  EXPECT_THROW(read("caf\xE9"), Error);  // Latin-1
}

}  // namespace
}  // namespace nybble
