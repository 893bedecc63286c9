#include "server/served.h"

namespace nybble::testing {
namespace {

class LoadModels : public ::testing::Test {
 protected:
  static std::vector<server::ServedModel> load(const std::vector<std::string>& models,
                                               LoadOptions options = {}) {
    options.device = "cpu";
    options.threads = 1;
    return server::load_models(models, options);
  }

  TemporaryFolder folder_;
  std::string chat_ = write_generator(folder_ / "a=b", 8192, "");
  std::string bert_ = write_bert(folder_ / "models--owner--bert/snapshots/123", false);
};

TEST_F(LoadModels, NamesThemAndMakesRoomForEightClients) {
  const auto models = load({chat_ + "/", bert_ + "/config.json", "other=" + chat_});
  EXPECT_EQ(models[0].name, "a=b");
  EXPECT_EQ(models[1].name, "owner/bert");
  EXPECT_EQ(models[2].name, "other");
  EXPECT_EQ(models[0].info().context, 8192);
  EXPECT_EQ(models[0].info().cache_tokens, 8 * 4096);
  EXPECT_EQ(load({chat_}, {.context = 128})[0].info().cache_tokens, 8 * 128);
  EXPECT_EQ(load({chat_}, {.cache_tokens = 256})[0].info().cache_tokens, 256);
  EXPECT_TRUE(refuses([&] { load({"x=" + chat_, "X:latest=" + bert_}); },
                      ErrorKind::invalid_argument, {"two models", "NAME=MODEL"}));
}

TEST_F(LoadModels, GiveAnOptionToThoseThatCanTakeIt) {
  const auto models = load({bert_, chat_}, {.kv_cache = "f32", .context = 256});
  EXPECT_EQ(models[0].info().context, 32);
  EXPECT_EQ(models[1].info().context, 256);
  EXPECT_EQ(models[1].info().kv_cache, "f32");

  constexpr ErrorKind kWrong = ErrorKind::invalid_argument;
  EXPECT_TRUE(
      refuses([&] { load({bert_, "x=" + bert_}, {.kv_cache = "f32"}); }, kWrong, {"kv_cache"}));
  EXPECT_TRUE(
      refuses([&] { load({bert_, chat_}, {.image_tokens = 9}); }, kWrong, {"image_tokens"}));
  EXPECT_TRUE(
      refuses([&] { load({chat_, "x=" + chat_}, {.lora = "a"}); }, kWrong, {"lora", "one model"}));
  EXPECT_TRUE(refuses([&] { load({}); }, kWrong, {"no model"}));
}

TEST_F(LoadModels, ShareOneBudget) {
  const ModelInfo alone = load({chat_})[0].info();
  const auto planned = [](const ModelInfo& info) {
    return info.weight_bytes + info.scratch_bytes + info.cache_bytes + 100'000'000;
  };
  const std::size_t budget = 2 * planned(alone) - alone.cache_bytes;
  const auto models = load({chat_, "x=" + chat_}, {.max_memory = budget});
  EXPECT_LE(planned(models[0].info()) + planned(models[1].info()), budget);
  for (const server::ServedModel& served : models) {
    EXPECT_EQ(served.info().context, 8192);
    EXPECT_GT(served.info().cache_tokens, 8192);
  }
  const std::string small = write_generator(folder_ / "small", 64, "");
  const std::size_t enough = planned(alone) + planned(load({small})[0].info()) + 1'000'000;
  EXPECT_EQ(load({chat_, small}, {.max_memory = enough})[0].info().cache_tokens, 8 * 4096);
  EXPECT_TRUE(refuses([&] { load({chat_, "x=" + chat_}, {.max_memory = planned(alone)}); },
                      ErrorKind::out_of_memory, {"the models need"}));
}

}  // namespace
}  // namespace nybble::testing
