#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "api/run_model.h"
#include "checkpoint/tiny_model.h"
#include "nybble/model.h"

namespace nybble::testing {
namespace {

class Reload : public ::testing::Test {
 protected:
  TemporaryFolder folder_;
  std::string source_ = tiny_llama().write(folder_ / "model");
};

TEST_F(Reload, ResizesWithoutItsFilesAndOutlivesTheFirstModel) {
  std::optional<Model> first = Model::load(source_, {.context = 32});
  const Output before = run_greedy(*first);
  write_file(folder_ / "model" / "model.safetensors", "");
  fs::remove_all(source_);

  int reports = 0;
  const Model longer = first->reload(
      {.context = 128, .cache_tokens = 512, .on_progress = [&](const Progress&) { ++reports; }});
  EXPECT_EQ(reports, 0);
  EXPECT_EQ(first->info().context, 32);
  first.reset();
  EXPECT_EQ(longer.info().context, 128);
  EXPECT_EQ(longer.info().cache_tokens, 512);
  EXPECT_EQ(run_greedy(longer).logits, before.logits);
  EXPECT_EQ(run_greedy(longer, std::vector<TokenId>(100, 7)).tokens.size(), 8);
}

TEST_F(Reload, GivesWhatALoadWithTheSameOptionsWould) {
  const Model first = Model::load(source_, {.low_bit = "sym_int8"});
  for (LoadOptions options : {LoadOptions{.device = "reference"},
                              {.prefill_device = "reference", .decode_device = "cpu"},
                              {.kv_cache = "f32", .threads = 1}}) {
    const Model moved = first.reload(options);
    options.low_bit = "sym_int8";
    const Model fresh = Model::load(source_, options);
    EXPECT_EQ(moved.info().low_bit, "sym_int8");
    EXPECT_EQ(moved.info().prefill_device, fresh.info().prefill_device);
    EXPECT_EQ(moved.info().cache_bytes, fresh.info().cache_bytes);
    EXPECT_EQ(run_greedy(moved).logits, run_greedy(fresh).logits);
    EXPECT_EQ(run_greedy(moved.reload({})).logits, run_greedy(first).logits);
  }
}

TEST_F(Reload, KeepsTheDraftAndCanBeSaved) {
  const Model first = Model::load(source_, {.low_bit = "f32", .speculative = true});
  const Model second = first.reload({.context = 64});
  EXPECT_EQ(second.info().draft, "a sym_int4 copy");
  second.save(folder_ / "saved");
  EXPECT_EQ(run_greedy(Model::load((folder_ / "saved").string())).logits, run_greedy(first).logits);
}

TEST_F(Reload, ARefusalLeavesTheModelAsItWas) {
  const Model model = Model::load(source_, {.low_bit = "fp16"});
  const Output before = run_greedy(model);
  const auto refused = [&](const LoadOptions& options, ErrorKind kind, const std::string& part) {
    return refuses([&] { model.reload(options); }, kind, {part});
  };
  EXPECT_TRUE(refused({.low_bit = "sym_int4"}, kInvalid, "low_bit"));
  EXPECT_TRUE(refused({.device = "abacus"}, kInvalid, "abacus"));
  EXPECT_TRUE(refused({.image_tokens = 64}, kInvalid, "image_tokens"));
  EXPECT_TRUE(refused({.fit_cache = true}, kInvalid, "cache_tokens"));
  // Its advice comes from trying smaller low-bit types, which must not touch the packed weights.
  EXPECT_TRUE(refused({.max_memory = 1000}, ErrorKind::out_of_memory, "max_memory"));
  EXPECT_EQ(run_greedy(model, {2, 7, 1}).tokens.size(), 8);
  EXPECT_EQ(run_greedy(model.reload({.low_bit = "fp16"})).logits, before.logits);
}

}  // namespace
}  // namespace nybble::testing
