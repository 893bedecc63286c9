#include "tokenizer/tokenizer.h"

#include <gtest/gtest.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <map>
#include <random>
#include <thread>

#include "base/text_file.h"
#include "nybble/error.h"

namespace nybble::text {
namespace {

namespace fs = std::filesystem;
using Ids = std::vector<std::int32_t>;
using Sections = std::map<std::string, std::string>;

constexpr std::int32_t kBos = 1;
constexpr std::int32_t kEos = 2;
constexpr std::int32_t kSpace = 3;
constexpr std::int32_t kA = 4;
constexpr std::int32_t kSpaceA = 5;
constexpr std::int32_t kDoubleA = 6;
constexpr std::int32_t kLess = 7;
constexpr std::int32_t kLessS = 10;
constexpr std::int32_t kGreater = 9;
constexpr std::int32_t kFirstByte = 11;
constexpr std::int32_t kTool = kFirstByte + 256;

// In Llama 2's style, but its merges can spell <s>.
std::string model(const std::string& settings = "") {
  std::string vocabulary = R"("<unk>":0,"<s>":1,"</s>":2,"\u2581":3,"a":4,"▁a":5,"aa":6,)"
                           R"("<":7,"s":8,">":9,"<s":10)";
  const std::string hex = "0123456789ABCDEF";
  for (int byte = 0; byte < 256; ++byte) {
    vocabulary += std::string(",\"<0x") + hex[byte / 16] + hex[byte % 16] +
                  ">\":" + std::to_string(kFirstByte + byte);
  }
  return "{" + settings + R"("byte_fallback":true,"merges":["▁ a",["a","a"],"< s","<s >"],)" +
         R"("vocab":{)" + vocabulary + "}}";
}

class TokenizerTest : public ::testing::Test {
 protected:
  void SetUp() override { fs::create_directories(folder_); }
  void TearDown() override { fs::remove_all(folder_); }

  void write(const std::string& name, const std::string& text) const {
    std::ofstream(folder_ / name, std::ios::binary) << text;
  }

  static std::string file_with(Sections sections) {
    sections.insert({
        {"model", model()},
        {"added_tokens", R"([{"content":"<s>","special":true},{"content":"</s>","special":true},
                             {"content":"<tool>","normalized":false}])"},
        {"pre_tokenizer",
         R"({"type":"Metaspace","replacement":"▁","prepend_scheme":"first","split":false})"},
        {"post_processor", R"({"type":"TemplateProcessing","special_tokens":{"<s>":{"ids":[1]}},
                               "single":[{"SpecialToken":{"id":"<s>"}},{"Sequence":{"id":"A"}}]})"},
        {"decoder", R"({"type":"Sequence","decoders":[
            {"type":"Replace","pattern":{"String":"▁"},"content":" "},{"type":"ByteFallback"},
            {"type":"Fuse"},{"type":"Strip","content":" ","start":1,"stop":0}]})"},
    });
    std::string text = R"({"version":"1.0")";
    for (const auto& [key, value] : sections) text.append(",\"").append(key).append("\":") += value;
    return text + "}";
  }

  Tokenizer load_text(const std::string& text) const {
    write("tokenizer.json", text);
    return Tokenizer::load(folder_);
  }
  Tokenizer load(const Sections& sections = {}) const { return load_text(file_with(sections)); }

  const fs::path& folder() const { return folder_; }

 private:
  fs::path folder_ =
      fs::temp_directory_path() / ("nybble-tokenizer-" + std::to_string(std::random_device()()));
};

template <typename Work>
::testing::AssertionResult fails_with(const std::string& words, const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    if (std::string(error.what()).find(words) != std::string::npos) {
      return ::testing::AssertionSuccess();
    }
    return ::testing::AssertionFailure() << "wanted " << words << " in: " << error.what();
  }
  return ::testing::AssertionFailure() << "no error about " << words;
}

std::string split_on(const std::string& regex) {
  return R"({"type":"Split","pattern":{"Regex":")" + regex + "\"}}";
}

TEST_F(TokenizerTest, EncodesAndDecodes) {
  const Tokenizer tokenizer = load();
  const Ids ids = {kBos, kSpaceA, kDoubleA, kEos, kFirstByte + 0xC3, kFirstByte + 0xA9, kTool};
  EXPECT_EQ(tokenizer.encode("aaa</s>é<tool>", true), ids);
  EXPECT_EQ(tokenizer.encode("", true), Ids{kBos});
  EXPECT_EQ(tokenizer.encode("a", false), Ids{kSpaceA});
  EXPECT_EQ(tokenizer.decode(ids, true), "aaaé<tool>");
  EXPECT_EQ(tokenizer.decode(ids, false), "<s> aaa</s>é<tool>");
  EXPECT_EQ(tokenizer.decode(Ids{-1, kA, 1 << 30}, false), "a");
  EXPECT_EQ(tokenizer.size(), kTool + 1);
  EXPECT_EQ(tokenizer.find("<tool>"), kTool);
  EXPECT_EQ(tokenizer.find("b"), std::nullopt);
}

TEST_F(TokenizerTest, QuotedSpecialTokensStayText) {
  const Tokenizer tokenizer = load();
  EXPECT_EQ(tokenizer.encode({"<s><s><tool><s>", {{3, 12}}}),
            (Ids{kBos, kLessS, kGreater, kTool, kBos}));
  for (std::size_t at = 0; at < 3; ++at) {
    EXPECT_EQ(tokenizer.encode({"<s>", {{at, at + 1}}}), (Ids{kSpace, kLessS, kGreater}));
  }
  EXPECT_EQ(tokenizer.encode({"<s>", {{1, 1}}}), Ids{kBos});
  EXPECT_EQ(tokenizer.encode({"aaa", {{2, 3}}}), (Ids{kSpaceA, kDoubleA}));
}

TEST_F(TokenizerTest, QuotedTextCannotReachASpecialTokenIndirectly) {
  const std::string wide = "＜s＞";
  for (const std::string normalized : {"true", "false"}) {
    const Tokenizer tokenizer =
        load({{"model", model(R"("ignore_merges":true,)")},
              {"normalizer", R"({"type":"NFKC"})"},
              {"pre_tokenizer", "null"},
              {"added_tokens",
               R"([{"content":"<s>","special":true,"normalized":)" + normalized + "}]"}});
    EXPECT_EQ(tokenizer.encode(wide, false), Ids{kBos});
    EXPECT_EQ(tokenizer.encode({wide, {{0, wide.size()}}}), (Ids{kLessS, kGreater}));
    EXPECT_EQ(tokenizer.encode({wide + "<s>", {{1, 2}}}), (Ids{kLessS, kGreater, kBos}));
  }
  const Tokenizer one_character = load({{"added_tokens", R"([{"content":"<","special":true}])"}});
  EXPECT_EQ(one_character.encode({"<<", {{1, 2}}}), (Ids{kLess, kFirstByte + '<'}));
}

TEST_F(TokenizerTest, AQuotedSpaceLeavesTheNextMarkerSpecial) {
  const Tokenizer tokenizer =
      load({{"normalizer", R"({"type":"Sequence","normalizers":[{"type":"Prepend","prepend":"▁"},
                              {"type":"Replace","pattern":{"String":" "},"content":"▁"}]})"},
            {"added_tokens", R"([{"content":"</s>","special":true,"normalized":true}])"}});
  EXPECT_EQ(tokenizer.encode({"a </s>", {{0, 2}}}), (Ids{kSpaceA, kEos}));
}

TEST_F(TokenizerTest, ThePromptDecidesTheLeadingSpace) {
  const auto reply = [&](const Ids& prompt) {
    const auto stream = load().detokenizer(prompt);  // outlives its tokenizer
    std::string text;
    for (const std::int32_t id : {kSpaceA, kEos, kSpaceA}) stream->push(id, text);
    return text;
  };
  EXPECT_EQ(reply({}), "a a");
  EXPECT_EQ(reply({kA, kBos}), "a a");
  EXPECT_EQ(reply({kBos, kA}), " a a");
}

TEST_F(TokenizerTest, StreamsWholeCharactersFromAnyBytes) {
  const Tokenizer tokenizer = load();
  const Ids bytes = {0x41, 0x80, 0x8F, 0x90, 0xA0, 0xBF, 0xC0, 0xC2, 0xE0, 0xED, 0xF0, 0xF4, 0xF5};
  std::seed_seq seed{1};
  std::mt19937 random(seed);
  for (int trial = 0; trial < 5000; ++trial) {
    const auto stream = tokenizer.detokenizer({});
    Ids ids;
    std::string raw;
    std::string joined;
    for (int i = 0; i < 4; ++i) {
      raw += static_cast<char>(bytes[random() % bytes.size()]);
      ids.push_back(kFirstByte + static_cast<unsigned char>(raw.back()));
      stream->push(ids.back(), joined);
      ASSERT_EQ(find_invalid_utf8(joined), std::string::npos);
    }
    stream->finish(joined);
    ASSERT_EQ(joined, tokenizer.decode(ids, true));
    ASSERT_EQ(joined == raw, find_invalid_utf8(raw) == std::string::npos);
  }
}

TEST_F(TokenizerTest, SurvivesLongRuns) {
  const Tokenizer tokenizer = load({{"normalizer", R"({"type":"NFC"})"},
                                    {"pre_tokenizer", split_on(R"((?:a|b)+|\\s+(?!\\S))")}});
  for (const std::string unit : {"a", "\n", "<", "\u0301\u0316"}) {
    std::string text;
    for (int i = 0; i < 200'000; ++i) text += unit;
    EXPECT_EQ(tokenizer.decode(tokenizer.encode(text, false), true).size(), text.size());
  }
}

TEST_F(TokenizerTest, IsSafeFromSeveralThreads) {
  const Tokenizer tokenizer = load({{"pre_tokenizer", split_on(R"(\\w+)")}});
  std::vector<std::jthread> threads;
  for (std::size_t length = 1; length <= 4; ++length) {
    threads.emplace_back([&, length] {
      const std::string text = std::string(length, 'a') + ", b";
      for (int i = 0; i < 500; ++i) {
        ASSERT_EQ(tokenizer.decode(tokenizer.encode(text, true), true), text);
      }
    });
  }
}

TEST_F(TokenizerTest, RefusesBadText) {
  const Tokenizer tokenizer = load();
  EXPECT_TRUE(fails_with("byte 1 is 0xFF", [&] { tokenizer.encode("a\xFF", true); }));
  EXPECT_TRUE(fails_with("quoted range", [&] { tokenizer.encode({"a", {{0, 2}}}); }));
  const Tokenizer no_unknown =
      load({{"model", R"({"unk_token":"?","vocab":{"▁":0,"a":1},"merges":[]})"}});
  EXPECT_TRUE(fails_with("no token for \"b\"", [&] { no_unknown.encode("b", false); }));
}

TEST_F(TokenizerTest, RefusesByName) {
  const std::vector<std::pair<std::string, Sections>> cases = {
      {"WordLevel", {{"model", R"({"type":"WordLevel","vocab":{"a":0}})"}}},
      {"unk_id", {{"model", R"({"vocab":[["a",0.0]],"unk_id":1})"}}},
      {"dropout", {{"model", model(R"("dropout":0.1,)")}}},
      {"end_of_word_suffix", {{"model", model(R"("end_of_word_suffix":"</w>",)")}}},
      {"\"fuse_unk\" must be true or false", {{"model", model(R"("fuse_unk":3,)")}}},
      {"needs \"aa\"", {{"model", R"({"vocab":{"a":0},"merges":["a a"]})"}}},
      {"token id", {{"model", R"({"vocab":{"a":4000000000},"merges":[]})"}}},
      {"Nmt", {{"normalizer", R"({"type":"Nmt"})"}}},
      {"damaged", {{"normalizer", R"({"type":"Precompiled","precompiled_charsmap":"CAAAAA=="})"}}},
      {"UnicodeScripts", {{"pre_tokenizer", R"({"type":"UnicodeScripts"})"}}},
      {"intersection", {{"pre_tokenizer", split_on("[a-z&&b]")}}},
      {"cannot be compiled", {{"pre_tokenizer", split_on("(a")}}},
      {"CTC", {{"decoder", R"({"type":"CTC"})"}}},
      {"Strip", {{"decoder", R"({"type":"Strip","content":" ","start":1,"stop":0})"}}},
      {"id 999", {{"post_processor", R"({"type":"BertProcessing","cls":["",999],"sep":["",1]})"}}},
  };
  for (const auto& refused : cases) {
    EXPECT_TRUE(fails_with(refused.first, [&] { load(refused.second); }));
    EXPECT_TRUE(fails_with("tokenizer.json", [&] { load(refused.second); }));
  }
}

TEST_F(TokenizerTest, NamesTheFileAtFault) {
  EXPECT_TRUE(fails_with("tokenizer.json is missing", [&] { Tokenizer::load(folder()); }));
  EXPECT_TRUE(fails_with("git lfs pull", [&] { load_text("version https://git-lfs.github.com"); }));
  write("special_tokens_map.json", R"({"eos_token":3})");
  EXPECT_TRUE(fails_with("special_tokens_map.json", [&] { load(); }));
  write("tokenizer_config.json", R"({"added_tokens_decoder":{"1":{"content":null}}})");
  EXPECT_TRUE(fails_with("tokenizer_config.json: \"content\"", [&] { load(); }));
}

TEST_F(TokenizerTest, ADamagedFileIsAnErrorOrStillWorks) {
  const std::string whole = file_with(
      {{"model", R"({"vocab":{"a":0,"aa":1,"\ud83d\ude00\n":2,"▁":3},"merges":[["a","a"]]})"},
       {"normalizer", R"({"type":"Replace","pattern":{"Regex":"(b)[\\s]{2}+"},"content":"a"})"}});
  EXPECT_EQ(load_text("\xEF\xBB\xBF" + whole).find("😀\n"), 2);
  const std::string symbols = "\"\\{}[],:09u-";
  for (std::size_t at = 0; at < whole.size(); ++at) {
    EXPECT_THROW(load_text(whole.substr(0, at)), Error);
    std::string damaged = whole;
    damaged[at] = symbols[at % symbols.size()];
    try {
      const Tokenizer tokenizer = load_text(damaged);
      for (const std::int32_t id : tokenizer.encode("aa  b</s>", true)) {
        EXPECT_LT(id, tokenizer.size());
      }
    } catch (const Error& error) {
      EXPECT_NE(std::string(error.what()).find("tokenizer.json"), std::string::npos);
    }
  }
}

TEST_F(TokenizerTest, AHugeTextIsRefusedOnlyIfItExceedsTheContext) {
  const Tokenizer tokenizer = load();
  std::string text;
  for (std::mt19937 random(1); text.size() <= 1 << 20;) {
    text += std::array{"<tool>", "<tool>", "<tool>", " a", "é"}[random() % 5];
  }
  const Ids ids = tokenizer.encode(text, false);
  EXPECT_FALSE(tokenizer.overflows(text, ids.size()));
  EXPECT_TRUE(
      fails_with("more than the 9 tokens", [&] { tokenizer.within(9).encode(text, true); }));
  EXPECT_THROW(tokenizer.within(9).encode(MarkedText{.text = text}), ContextOverflow);
  EXPECT_EQ(tokenizer.within(1).encode("a a a", true), tokenizer.encode("a a a", true));
  EXPECT_TRUE(fails_with("byte " + std::to_string(text.size()),
                         [&] { tokenizer.overflows(text + "\xFF", 9); }));
}

}  // namespace
}  // namespace nybble::text
