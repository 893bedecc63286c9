#include <algorithm>
#include <random>

#include "api/run_model.h"
#include "checkpoint/tiny_model.h"
#include "nybble/session.h"

namespace nybble::testing {
namespace {

// Qwen3.5 with no attention at all, so that only the recurrent state remembers.
TinyModel tiny_delta_net() {
  TinyModel model = tiny_llama();
  std::erase_if(model.tensors, [](const auto& tensor) {
    return tensor.first.find("self_attn") != std::string::npos;
  });
  model.config["model_type"] = "\"qwen3_5_text\"";
  model.config["linear_num_key_heads"] = model.config["linear_num_value_heads"] = "2";
  model.config["linear_key_head_dim"] = model.config["linear_value_head_dim"] = "8";
  for (const std::string module : {"model.layers.0.linear_attn.", "model.layers.1.linear_attn."}) {
    model.add(module + "in_proj_qkv.weight", {48, 40});
    model.add(module + "in_proj_z.weight", {16, 40});
    model.add(module + "in_proj_a.weight", {2, 40});
    model.add(module + "in_proj_b.weight", {2, 40});
    model.add(module + "conv1d.weight", {48, 1, 4});
    model.add(module + "dt_bias", {2});
    model.tensors[module + "A_log"] = {{2}, {-6, -2}};
    model.add(module + "norm.weight", {8});
    model.add(module + "out_proj.weight", {40, 16});
  }
  return model;
}

TEST(RecurrentSession, StepsForksAndRewindsGiveTheLogitsOfAFreshRun) {
  const TemporaryFolder folder;
  const Model model = Model::load(tiny_delta_net().write(folder.path()),
                                  {.low_bit = "sym_int8", .threads = 1, .cache_tokens = 4096});
  std::mt19937 random(7);
  std::vector<Session> sessions(2, Session(model));
  for (int step = 0; step < 120; ++step) {
    Session& session = sessions[random() % 2];
    if (random() % 10 == 0) session = Session(sessions[random() % 2]);
    const bool rewinds = session.length() > 100 || random() % 6 == 0;
    if (rewinds)
      session.truncate(static_cast<int>(random() % (std::min(session.length(), 100) + 1)));
    const int before = session.length();
    std::vector<TokenId> added(random() % 3 == 0 ? 20 : 1);
    for (TokenId& token : added) token = static_cast<TokenId>(random() % 50);
    const std::span<const float> logits = session.prefill(added);
    if (!rewinds) {
      EXPECT_EQ(session.last_step().cached_tokens, before) << step;
    }

    const Output fresh = run(model, {.prompt = {session.tokens().begin(), session.tokens().end()},
                                     .max_tokens = 0,
                                     .reuse_prefix = false,
                                     .logits_from = session.length() - 1});
    ASSERT_TRUE(std::ranges::equal(logits, fresh.logits)) << step;
  }
}

}  // namespace
}  // namespace nybble::testing
