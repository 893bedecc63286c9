#include <tuple>

#include "api/run_model.h"
#include "checkpoint/tiny_model.h"

namespace nybble::testing {
namespace {

auto fields_of(const Sampling& sampling) {
  return std::tuple(sampling.temperature, sampling.top_k, sampling.top_p, sampling.min_p,
                    sampling.repetition_penalty, sampling.repetition_window);
}

class SamplingDefaults : public ::testing::Test {
 protected:
  static constexpr Sampling kGreedy{0.0F, 0, 1.0F, 0.0F, 1.0F, {}, {}, {}, 0};
  static constexpr Sampling kChat{0.8F, 40, 0.9F, 0.0F, 1.1F, {}, {}, {}, 64};

  SamplingDefaults() {
    tiny_llama().write(folder_.path());
    std::string vocabulary = R"("<end>": 0)";
    for (int id = 1; id < 50; ++id) vocabulary += fmt::format(R"(, "t{0}": {0})", id);
    write_file(folder_ / "tokenizer.json",
               R"({"pre_tokenizer": {"type": "ByteLevel"}, "decoder": {"type": "ByteLevel"},
                   "model": {"type": "BPE", "merges": [], "vocab": {)" +
                   vocabulary + "}}}");
    write_file(folder_ / "chat_template.jinja", "{{ messages[0].content }}");
  }

  Model load(const std::string& settings = "{}") {
    write_file(folder_ / "generation_config.json", settings);
    return Model::load(folder_.path().string(), {.threads = 1, .context = 128});
  }

  static std::vector<TokenId> reply(const Model& model, Sampling sampling, bool raw = false) {
    sampling.seed = 5;
    return run(model, {.prompt = {1, 2, 3},
                       .max_tokens = 120,
                       .sampling = sampling,
                       .ignore_eos = true,
                       .raw_prompt = raw})
        .tokens;
  }

  TemporaryFolder folder_;
};

TEST_F(SamplingDefaults, AChatSamplesWhereTheFilesSayNothing) {
  const Model model = load();
  EXPECT_EQ(fields_of(model.info().sampling), fields_of(kGreedy));
  EXPECT_EQ(fields_of(model.info().chat_sampling), fields_of(kChat));
  EXPECT_EQ(reply(model, {}), reply(model, kChat, true));
  EXPECT_NE(reply(model, {}), reply(model, kGreedy));
  EXPECT_EQ(reply(model, {}, true), reply(model, kGreedy));
}

TEST_F(SamplingDefaults, ARequestForTheLikeliestTokenGetsNoPenalty) {
  const Model model = load();
  const std::vector<TokenId> greedy = reply(model, kGreedy);
  ASSERT_NE(reply(model, {.temperature = 0.0F, .repetition_penalty = 1.1F}), greedy);
  EXPECT_EQ(reply(model, {.temperature = 0.0F}), greedy);
  EXPECT_EQ(reply(model, {.top_k = 1}), greedy);
}

TEST_F(SamplingDefaults, AStatedPenaltyCoversTheWholeText) {
  Sampling whole = kChat;
  whole.repetition_penalty = 3.0F;
  const std::vector<TokenId> windowed = reply(load(), whole);
  whole.repetition_window = 0;
  const std::vector<TokenId> expected = reply(load(), whole);
  ASSERT_NE(expected, windowed);
  EXPECT_EQ(reply(load(), {.repetition_penalty = 3.0F}), expected);
  EXPECT_EQ(reply(load(R"({"repetition_penalty": 3})"), {}), expected);
  EXPECT_EQ(reply(load(R"({"repetition_penalty": 3, "repetition_window": 64})"), {}), windowed);
  EXPECT_TRUE(
      refuses([&] { reply(load(), {.repetition_window = -1}); }, kInvalid, {"repetition_window"}));
}

TEST_F(SamplingDefaults, WhatTheFilesSayHolds) {
  const auto chat = [&](const std::string& settings) {
    return fields_of(load(settings).info().chat_sampling);
  };
  const Sampling warm{0.5F, 50, 1.0F, 0.0F, 1.0F, {}, {}, {}, 0};
  EXPECT_EQ(chat(R"({"do_sample": false, "temperature": 0.5})"), fields_of(kGreedy));
  EXPECT_EQ(chat(R"({"do_sample": true, "temperature": 0.5})"), fields_of(warm));
  EXPECT_EQ(chat(R"({"temperature": 0.5})"), fields_of(warm));
  std::filesystem::remove(folder_ / "chat_template.jinja");
  EXPECT_EQ(chat("{}"), fields_of(kGreedy));
}

TEST_F(SamplingDefaults, ASavedModelKeepsThem) {
  const TemporaryFolder saved;
  for (const char* settings : {"{}", R"({"do_sample": false})", R"({"top_p": 0.5})"}) {
    const ModelInfo before = load(settings).info();
    Model::convert(folder_.path().string(), saved / "model", {.threads = 1});
    const ModelInfo after = Model::inspect((saved / "model").string(), {});
    EXPECT_EQ(fields_of(after.sampling), fields_of(before.sampling)) << settings;
    EXPECT_EQ(fields_of(after.chat_sampling), fields_of(before.chat_sampling)) << settings;
  }
}

}  // namespace
}  // namespace nybble::testing
