#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <regex>

#include "base/error.h"
#include "support/random_reply.h"
#include "text/schema/regex.h"
#include "text/tools/reply_grammar.h"

namespace nybble::testing {
namespace {

using text::schema::Matcher;

Matcher matcher_of(const std::string& schema) {
  static const text::Tokenizer kTokenizer = straddling_tokenizer();
  return text::reply_matcher({}, schema, kTokenizer);
}

bool writes(Matcher& matcher, std::string_view json) {
  Matcher::State state = matcher.start();
  for (const unsigned char byte : json) state = matcher.next(state, byte);
  return matcher.accepts(state);
}

void expect_language(const std::string& schema, const std::vector<std::string>& good,
                     const std::vector<std::string>& bad) {
  Matcher matcher = matcher_of(schema);
  for (const std::string& json : good) EXPECT_TRUE(writes(matcher, json)) << schema << ": " << json;
  for (const std::string& json : bad) EXPECT_FALSE(writes(matcher, json)) << schema << ": " << json;
}

TEST(Schema, AnyValueIsJsonWithBoundedWhiteSpace) {
  expect_language("{}", {"-1.5e+3", "[]", R"({"a": [null, {"b":true}]})", "{\n  \"a\": 1\n}", " 0"},
                  {"01", "[1,]", "{a:1}", "1.", "[  1]", "[\n\n1]", "1 ", ""});
}

TEST(Schema, StringsAreWholeCharacters) {
  expect_language(R"({"type": "string", "minLength": 1, "maxLength": 2})",
                  {R"("é😀")", R"("\n\u00e9")", R"("\"")"},
                  {R"("")", R"("abc")", "\"\n\"", R"("\ud800")", R"("\x")", "\"\xC0\x80\"",
                   "\"\xE0\x80\x80\"", "\"\xED\xA0\x80\"", "\"\xF4\x90\x80\x80\"", "\"\xE4\xBD\""});
  expect_language(R"({"pattern": "^a\"+é$", "maxLength": 4})", {R"("a\"\u0022\u00E9")"},
                  {R"("a\"\"\"é")", "1"});
  expect_language(R"({"format": "date"})", {R"("2024-02-29")", R"("2000-02-29")"},
                  {R"("2023-02-29")", R"("1900-02-29")", R"("2024-04-31")"});
}

TEST(Schema, Objects) {
  expect_language(
      R"({"properties": {"a": {"type": "integer"}, "b": {}, "c": false}, "required": ["b"]})",
      {R"({"b": 1})", R"({"a": 1, "b": "x"})"},
      {"{}", R"({"a": 1})", R"({"b": 1, "c": 1})", R"({"b": 1, "d": 1})"});
  expect_language(
      R"({"properties": {"a": {"const": 1}}, "additionalProperties": {"type": "null"}})",
      {R"({"a": 1, "ab": null})", R"({"": null})"},
      {R"({"a": null})", R"({"\u0061": null})", R"({"b": 1})"});
  expect_language(R"({"patternProperties": {"^x": {"const": 1}}, "maxProperties": 2})",
                  {R"({"x": 1, "xy": 1})"}, {R"({"x": 2})", R"({"x": 1, "xy": 1, "xz": 1})"});
  expect_language(R"({"type": "object", "propertyNames": {"enum": ["k"]}, "minProperties": 1})",
                  {R"({"k": 1})"}, {"{}", R"({"j": 1})"});
}

TEST(Schema, Arrays) {
  expect_language(
      R"({"prefixItems": [{"const": 1}], "items": {"const": 2}, "minItems": 2, "maxItems": 3})",
      {"[1,2]", "[1, 2, 2]"}, {"[1]", "[2,2]", "[1,2,2,2]"});
  expect_language(R"({"items": [{"const": 1}], "additionalItems": false})", {"[]", "[1]"},
                  {"[1,1]"});
  expect_language(R"({"items": {"enum": [1, 1.0, "a", 3]}, "uniqueItems": true})",
                  {"[]", R"([3,"a",1])"}, {"[1,1]", "[1,1.0]", "[3,1,3]"});
}

TEST(Schema, Combinations) {
  expect_language(
      R"({"$ref": "#/$defs/a%20~1b", "$defs": {"a /b": {"type": "array", "items": {"$ref": "#"}}}})",
      {"[[],[[]]]"}, {"[1]"});
  expect_language(
      R"({"allOf": [{"type": "integer", "minimum": 3}, {"anyOf": [{"maximum": 4}, {"const": 9}]}]})",
      {"3", "4", "9"}, {"2", "5"});
  expect_language(R"({"oneOf": [{"enum": [1, 2]}, {"enum": [2, 3]}, {"type": "string"}]})",
                  {"1", "3", R"("")"}, {"2"});
  expect_language(R"({"type": "string", "nullable": true, "title": "T", "x-mine": {"if": 1}})",
                  {"null"}, {"1"});
}

TEST(Schema, NumbersAreExactlyThoseWithinTheBounds) {
  std::mt19937 random(1);
  const auto spell = [](int hundredths) { return fmt::format("{}", hundredths / 100.0); };
  for (int round = 0; round < 6; ++round) {
    const int low = static_cast<int>(random() % 80) * 25 - 1200;
    const int high = low + 600 + static_cast<int>(random() % 900);
    const int factor = round < 4 ? 1 : round == 4 ? 25 : 300;
    const bool open = round % 2 == 1;
    Matcher matcher =
        matcher_of(fmt::format(R"({{"{}": {}, "{}": {}{}}})", open ? "exclusiveMinimum" : "minimum",
                               spell(low), open ? "exclusiveMaximum" : "maximum", spell(high),
                               factor > 1 ? ", \"multipleOf\": " + spell(factor) : ""));
    for (int value = -1300; value < 2400; ++value) {
      const bool within = open ? low < value && value < high : low <= value && value <= high;
      ASSERT_EQ(writes(matcher, spell(value)), within && value % factor == 0)
          << round << " " << value;
    }
  }
  // The last would be read as 1.
  expect_language(R"({"minimum": 0, "exclusiveMaximum": 1})", {"0.999999999999999", "0.0"},
                  {"-0", "1.0", "0.99999999999999999"});
}

TEST(Schema, PatternsMatchAsTheStandardLibrarys) {
  std::mt19937 random(2);
  for (const char* pattern :
       {"ab", "^a|b$", "^(a|bc)*$", "^[^a-]{2,3}b?$", R"(\d\.\w+\s)", "^a{2,}.+?c$",
        "^(?!a)(?=.*c).{3}$", "(^a|-)b", R"(^[\d\-]\S\x61)", "^$"}) {
    text::schema::Budget budget("the test");
    const text::schema::Automaton automaton = compile_regex(pattern, "it", budget);
    const std::regex reference(pattern);
    for (int round = 0; round < 400; ++round) {
      std::string sample(random() % 6, ' ');
      for (char& c : sample) c = "aabbc1.- "[random() % 9];
      ASSERT_EQ(automaton.accepts(sample), std::regex_search(sample, reference))
          << pattern << " " << sample;
    }
  }
}

TEST(Schema, WhatCannotBeEnforcedIsRefusedByName) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"properties": {"a": {"not": {"const": 1}}}})", "#/properties/a: not cannot"},
      {R"({"if": {}})", "if cannot"},
      {R"({"items": {"type": "string"}, "uniqueItems": true})", "uniqueItems"},
      {R"({"oneOf": [{"type": "number"}, {"type": "integer"}]})", "oneOf"},
      {R"({"pattern": "(a)\\1"})", "has \\1"},
      {R"({"pattern": "[a"})", "ends too early"},
      {R"({"pattern": "((a{999}){999}){999}"})", "steps"},
      {R"({"minLength": 60000})", "states"},
      {R"({"$ref": "other.json"})", "leaves the schema"},
      {R"({"$ref": "#/none"})", "points to nothing"},
      {R"({"type": "text"})", "no type \"text\""},
      {R"({"minLength": -1})", "minLength must"},
      {R"({"type": "integer", "minimum": 0.2, "maximum": 0.8})", "allows no value"},
      {R"({"properties": {"a": {"$ref": "#"}}, "required": ["a"]})", "allows no value"},
      {"[]", "must be an object"},
      {"{", "not valid JSON"},
      {std::string(200, '['), "128 levels"},
      {std::string(1 << 21, ' '), "the limit is"},
  };
  for (const auto& entry : cases) {
    EXPECT_THAT([&] { matcher_of(entry.first); },
                ::testing::ThrowsMessage<Error>(::testing::HasSubstr(entry.second)));
  }
}

TEST(Schema, TheMaskIsTheTokensThatAreAllowedOneByOne) {
  const text::Tokenizer tokenizer = straddling_tokenizer();
  const text::ReplyPlanner planner(tokenizer, std::nullopt, static_cast<int>(tokenizer.size()));
  std::mt19937 random(3);
  for (
      const char* schema :
      {"{}", R"({"items": {"maxLength": 3, "minLength": 1}, "minItems": 9})",
       R"({"items": {"anyOf": [{"maxLength": 1}, {"enum": ["word of"]}, {"pattern": "^[你-好]é"}]}, "minItems": 9})"}) {
    const auto constraint = planner.plan({.json_schema = schema}, {kEndOfReply}).constraint;
    for (int step = 0; step < 120 && !constraint->complete(); ++step) {
      const std::vector<TokenId> allowed = allowed_tokens(*constraint, tokenizer.size());
      for (TokenId token = 0; token < std::ssize(tokenizer); ++token) {
        ASSERT_EQ(constraint->allows(token), std::ranges::binary_search(allowed, token))
            << schema << token;
      }
      constraint->advance(allowed[random() % allowed.size()]);
    }
  }
}

TEST(Schema, ALongReplyKeepsItsPlaceWhenStatesAreForgotten) {
  Matcher matcher =
      matcher_of(R"({"items": {"items": {"const": 1}, "minItems": 3000, "maxItems": 3000}})");
  std::string json = "[[1";
  for (int item = 1; item < 3000; ++item) json += ",1";
  Matcher::State state = matcher.start();
  int forgotten = 0;
  for (const unsigned char byte : json) {
    ASSERT_EQ(matcher.next(state, '}'), Matcher::kDead);
    state = matcher.next(state, byte);
    forgotten += matcher.tidy(state) ? 1 : 0;
  }
  EXPECT_GT(forgotten, 0);
  EXPECT_EQ(matcher.next(state, ','), Matcher::kDead);
  EXPECT_TRUE(matcher.accepts(matcher.next(matcher.next(state, ']'), ']')));
}

}  // namespace
}  // namespace nybble::testing
