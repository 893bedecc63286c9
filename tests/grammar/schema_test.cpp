#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <regex>

#include "base/error.h"
#include "grammar/json_rules.h"
#include "grammar/regex.h"
#include "prompt/tools/reply_grammar.h"
#include "support/random_reply.h"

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

std::unique_ptr<text::schema::Constraint> constraint_of(const std::string& schema) {
  static const text::Tokenizer kTokenizer = straddling_tokenizer();
  static const text::ReplyPlanner kPlanner(kTokenizer, std::nullopt,
                                           static_cast<int>(kTokenizer.size()));
  return kPlanner.plan({.json_schema = schema}, {kEndOfReply}).constraint;
}

// Token b is byte b.
bool allows_bytes(text::schema::Constraint& constraint, std::string_view text) {
  for (const unsigned char byte : text) {
    if (!constraint.allows(byte)) return false;
    constraint.advance(byte);
  }
  return true;
}

void expect_language(const std::string& schema, const std::vector<std::string>& good,
                     const std::vector<std::string>& bad) {
  const auto writes_whole = [&](const std::string& json) {
    const auto constraint = constraint_of(schema);
    return allows_bytes(*constraint, json) && constraint->allows(kEndOfReply);
  };
  for (const std::string& json : good) EXPECT_TRUE(writes_whole(json)) << schema << ": " << json;
  for (const std::string& json : bad) EXPECT_FALSE(writes_whole(json)) << schema << ": " << json;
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

TEST(Schema, UniqueItemsDifferAsValuesHoweverTheyAreSpelled) {
  expect_language(R"({"items": {"type": "string"}, "uniqueItems": true})",
                  {R"(["a", "ab", "ba", "", "a,"])", R"(["\n","\\n"])"},
                  {R"(["a", "b", "a"])", R"(["a","\u0061"])", R"(["", "" ])"});
  expect_language(
      R"({"type": "array", "uniqueItems": true})",
      {"[1, 10, 1.5, true, [1], [1, 1], [], {}]", R"([{"a": 1, "b": 2}, {"a": 2, "b": 1}])"},
      {"[1, 1.0]", "[0.5, 5e-1]", "[null,null]", "[[], [ ]]", R"([{"a":1,"b":2}, {"b":2,"a":1}])",
       R"([{"a": 2}, {"a": 1, "a": 2}])"});
  expect_language(R"({"items": {"type": "array", "uniqueItems": true}})", {"[[1], [1, 2], [1]]"},
                  {"[[1], [2, 2]]"});
  expect_language(R"({"anyOf": [{"items": {"type": "integer"}, "uniqueItems": true},
                                {"items": {"const": 1}, "minItems": 3}]})",
                  {"[1,1,1]", "[1,2]"}, {"[1,1]", "[1,1,2]", "[2,2]"});
  expect_language(R"({"minProperties": 2})", {R"({"a": 1, "ab": 1})"},
                  {R"({"a": 1})", R"({"a": 1, "a": 2})"});
}

TEST(Schema, WhatCouldOnlyEndAsARepeatIsNotBegun) {
  const std::string pairs = R"({"uniqueItems": true, "items": {"required": ["k", "v"],
      "properties": {"k": {"enum": ["left", "right"]}, "v": {"type": "boolean"}}}})";
  const std::string lefts = R"([{"k":"left","v":true},{"k":"left","v":false})";
  EXPECT_TRUE(allows_bytes(*constraint_of(pairs), lefts + R"(,{"k":"r)"));
  EXPECT_FALSE(allows_bytes(*constraint_of(pairs), lefts + R"(,{"k":"l)"));
  const std::string digits =
      R"({"uniqueItems": true, "items": {"type": "integer", "minimum": 1, "maximum": 3}})";
  EXPECT_TRUE(allows_bytes(*constraint_of(digits), "[3,1,2"));
  EXPECT_FALSE(allows_bytes(*constraint_of(digits), "[3,1,2,"));
}

TEST(Schema, AValueFitsOnlyOneBranchOfAOneOf) {
  expect_language(R"({"oneOf": [{"type": "number"}, {"type": "integer"}]})", {"1.5"},
                  {"1", "1.0", "15e1"});
  expect_language(R"({"type": "string", "oneOf": [{"pattern": "a"}, {"maxLength": 2}]})",
                  {R"("abc")", R"("b")"}, {R"("ab")", R"("bcd")"});
  expect_language(R"({"properties": {"a": {}, "b": {}},
                      "oneOf": [{"required": ["a"]}, {"required": ["b"]}]})",
                  {R"({"a": 1})", R"({"b": 1})"}, {"{}", R"({"a": 1, "b": 1})"});
  expect_language(R"({"oneOf": [{"items": {"minimum": 2}}, {"items": {"maximum": 3}}]})",
                  {"[2, 4]", "[1, 3]"}, {"[]", "[2, 3]", "[1, 4]"});
  expect_language(R"({"oneOf": [{"additionalProperties": {"type": "string"}},
                                {"additionalProperties": {"type": "null"}}]})",
                  {R"({"a": ""})", R"({"a": null})"}, {"{}"});
  expect_language(R"({"oneOf": [{"format": "ipv4"}, {"format": "ipv6"}]})",
                  {R"("1.2.3.4")", R"("::1")"}, {R"("a")"});
}

TEST(Schema, DependenciesAndConditions) {
  for (const char* keyword : {"dependencies", "dependentRequired"}) {
    expect_language(fmt::format(R"({{"properties": {{"a": {{}}, "b": {{}}, "c": {{}}}},
                                    "{}": {{"b": ["a", "c"]}}}})",
                                keyword),
                    {"{}", R"({"a":1})", R"({"c":1})", R"({"a":1,"b":1,"c":1})"},
                    {R"({"a":1,"b":1})", R"({"b":1,"c":1})"});
  }
  expect_language(R"({"properties": {"a": {}, "b": {"type": "integer"}},
                      "dependencies": {"a": {"properties": {"b": {"minimum": 5}}}}})",
                  {R"({"b":1})", R"({"a":1,"b":5})"}, {R"({"a":1,"b":1})"});
  expect_language(R"({"properties": {"k": {"enum": [1, 2]}, "v": {}}, "required": ["k"],
                      "if": {"properties": {"k": {"const": 1}}},
                      "then": {"required": ["v"]}, "else": {"not": {"required": ["v"]}}})",
                  {R"({"k":1,"v":0})", R"({"k":2})"}, {R"({"k":1})", R"({"k":2,"v":0})"});
  expect_language(R"({"not": {"enum": [1, "a", true, null, []]}})",
                  {"2", "1.5", R"("ab")", "false", "[1]"},
                  {"1", "1.0", R"("a")", "true", "null", "[]"});
  expect_language(R"({"contains": {"const": 1}, "minContains": 2, "maxContains": 3})",
                  {"[1,2,1]", "[1,1,1,2]"}, {"[]", "[1,2]", "[1,1,1,1]"});
  expect_language(R"({"allOf": [{"properties": {"a": {}}}],
                      "unevaluatedProperties": {"type": "null"}})",
                  {R"({"a":1,"b":null})"}, {R"({"b":1})"});
}

TEST(Schema, ConditionsThatExcludeOneAnotherDoNotMultiply) {
  std::string cases = "{}";
  for (int kind = 0; kind < 40; ++kind) {
    cases += fmt::format(R"(, {{"if": {{"properties": {{"k": {{"const": {0}}}}}}},
                               "then": {{"properties": {{"v": {{"const": {0}}}}}}}}})",
                         kind);
  }
  expect_language(R"({"properties": {"k": {"type": "integer"}}, "allOf": [)" + cases + "]}",
                  {R"({"k":17,"v":17})"}, {R"({"k":17,"v":18})"});
}

TEST(Schema, PropertiesMayBeAllowedInAnyOrder) {
  const auto root = text::schema::Json::parse(R"({"required": ["b"],
      "properties": {"a": {"const": 1}, "b": {"const": 2}, "c": false},
      "additionalProperties": {"type": "null"}})");
  text::schema::Grammar grammar("it");
  text::schema::Document document(root, "it", grammar.budget());
  const auto rule = text::schema::json_object(grammar, document);
  grammar.prune();
  Matcher matcher(std::move(grammar), rule);
  for (const char* json :
       {R"({"b":2})", R"({"b":2,"a":1})", R"({"x":null,"a":1,"y":null,"b":2})"}) {
    EXPECT_TRUE(writes(matcher, json)) << json;
  }
  for (const char* json : {"{}", R"({"a":1})", R"({"b":2,"b":2})", R"({"b":2,"c":null})"}) {
    EXPECT_FALSE(writes(matcher, json)) << json;
  }
}

TEST(Schema, PatternsTakeFlagsAndUnicodeProperties) {
  expect_language(R"({"pattern": "(?i)^é[a-c][^x](?-i:z)$"})", {R"("ÉByz")", R"("écYz")"},
                  {R"("éaXz")", R"("éayZ")"});
  expect_language(R"({"pattern": "^\\p{Lu}[\\p{L} ]+\\P{L}\\p{Script=Han}$"})", {R"("Éa 你1好")"},
                  {R"("éa1好")", R"("Éab好")", R"("Éa1a")"});
  expect_language(R"({"pattern": "(?sx) \\A a . b # one line\n \\z"})", {R"("a\nb")"},
                  {R"("a . b")"});
  expect_language(R"({"pattern": "(?m)^a$"})", {R"("b\na\nc")"}, {R"("ba")"});
  expect_language(R"({"pattern": "^a*(?<!aa)\\uD83D\\uDE00$"})", {R"("a😀")"}, {R"("aa😀")"});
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
  for (const char* schema : {"{}", R"({"type": "integer", "minimum": 0})"}) {
    expect_language(schema, {std::string(78, '7')}, {std::string(79, '7')});
  }
  // The last would be read as 1.
  expect_language(R"({"minimum": 0, "exclusiveMaximum": 1})", {"0.999999999999999", "0.0"},
                  {"-0", "1.0", "0.99999999999999999"});
}

TEST(Schema, PatternsMatchAsTheStandardLibrarys) {
  std::mt19937 random(2);
  for (const char* pattern :
       {"ab", "^a|b$", "^(a|bc)*$", "^[^a-]{2,3}b?$", R"(\d\.\w+\s)", "^a{2,}.+?c$",
        "^(?!a)(?=.*c).{3}$", "(^a|-)b", R"(^[\d\-]\S\x61)", "^$", R"(\ba\b)", R"(a\B)",
        "^((?!ab).)*$", "a(?=b|$)", R"(^(?!.*\bb).+)", "(?=^.{2,3}$)a|c(?!.*1)"}) {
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
      {R"({"properties": {"a": {"$dynamicRef": "#b"}}})", "#/properties/a: $dynamicRef cannot"},
      {R"({"items": {"type": "boolean"}, "uniqueItems": true, "minItems": 3})", "allows no value"},
      {R"({"oneOf": [{"type": "number"}, {"type": "number"}]})", "allows no value"},
      {R"({"pattern": "\\p{Odd}"})", "has \\p{Odd}"},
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
       R"({"items": {"anyOf": [{"maxLength": 1}, {"enum": ["word of"]}, {"pattern": "^[你-好]é"}]}, "minItems": 9})",
       R"({"items": {"pattern": "^(e|word| of){0,2}$"}, "uniqueItems": true, "minItems": 12})",
       R"({"items": {"items": {"enum": [12, 0.5, true]}, "uniqueItems": true}, "uniqueItems": true, "minItems": 14})"}) {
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
