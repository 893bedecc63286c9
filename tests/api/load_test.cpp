#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

#include "api/run_model.h"
#include "checkpoint/tiny_model.h"
#include "load/memory_fit.h"
#include "models/registry.h"
#include "rounding/low_bit.h"

namespace nybble::testing {
namespace {

class Load : public ::testing::Test {
 protected:
  ModelInfo inspect(LoadOptions options = {}) {
    options.on_warning = [&](std::string_view message) { warnings_.append(message) += '\n'; };
    return Model::inspect(model_.write(folder_.path()), options);
  }

  Model load(const LoadOptions& options = {}) {
    return Model::load(model_.write(folder_.path()), options);
  }

  // Four tokens for a head of 50 rows.
  void write_tokenizer() {
    write_file(folder_ / "tokenizer.json", R"({
      "added_tokens": [{"id": 3, "content": "<end>", "special": true, "normalized": false}],
      "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
      "decoder": {"type": "ByteLevel"},
      "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "c": 2, "<end>": 3}, "merges": []}})");
    write_file(folder_ / "tokenizer_config.json", R"({"eos_token": "<end>"})");
  }

  TemporaryFolder folder_;
  TinyModel model_ = tiny_llama();
  std::string warnings_;
};

TEST_F(Load, RunsIdsWithoutATokenizer) {
  const Model model = load();
  EXPECT_EQ(run_greedy(model).tokens.size(), 8);
  EXPECT_FALSE(model.has_tokenizer());
  EXPECT_TRUE(refuses([&] { model.tokenizer(); }, ErrorKind::not_found, {"tokenizer.json"}));
}

TEST_F(Load, RefusesADamagedTokenizer) {
  write_file(folder_ / "tokenizer.json", "{\"model\": ");
  EXPECT_TRUE(refuses([&] { load(); }, ErrorKind::bad_file, {"tokenizer.json"}));
}

TEST_F(Load, NeverEmitsARowThatNoTokenHas) {
  write_tokenizer();
  const Output output = run(load(), {.prompt = {0},
                                     .max_tokens = 100,
                                     .sampling = {.temperature = 100.0F, .seed = 1},
                                     .ignore_eos = true});
  EXPECT_EQ(std::set(output.tokens.begin(), output.tokens.end()), (std::set{0, 1, 2, 3}));
  EXPECT_EQ(output.text.size(), 100 - std::ranges::count(output.tokens, 3));
}

TEST_F(Load, RendersAChatWithTheNamedTemplate) {
  write_tokenizer();
  const std::vector<Message> messages = {{"user", "ab"}};
  const std::string folder = folder_.path().string();
  EXPECT_TRUE(refuses([&] { Tokenizer::load(folder, {}).chat(messages); }, ErrorKind::unsupported,
                      {"no chat template"}));
  write_file(folder_ / "mine.jinja", "c{{ messages[0].content }}{{ eos_token }}");
  const Tokenizer tokenizer = load({.chat_template = folder_ / "mine.jinja"}).tokenizer();
  EXPECT_EQ(tokenizer.chat(messages).ids, (std::vector{2, 0, 1, 3}));
  EXPECT_EQ(tokenizer.chat_json(R"({"messages": [{"role": "user", "content": "b"}]})").text,
            "cb<end>");
  EXPECT_TRUE(refuses([&] { tokenizer.chat_json("{"); }, kInvalid, {"conversation"}));
  EXPECT_TRUE(refuses([&] { load({.chat_template = folder_ / "typo.jinja"}); },
                      ErrorKind::not_found, {"typo.jinja"}));
}

TEST_F(Load, StopsOnTheTokensOfEveryFile) {
  EXPECT_TRUE(inspect().stop_tokens.empty());
  model_.config.erase("eos_token_id");
  EXPECT_EQ(inspect().stop_tokens, std::vector{2}) << "Llama's default";
  write_tokenizer();
  model_.config["eos_token_id"] = "7";
  write_file(folder_ / "generation_config.json", R"({"eos_token_id": [9, 7, 5000, -1]})");
  EXPECT_EQ(inspect().stop_tokens, (std::vector{3, 7, 9}));

  const TokenId first = run_greedy(load(), {1}, 1).tokens.at(0);
  model_.config["eos_token_id"] = std::to_string(first);
  EXPECT_EQ(run(load(), {.prompt = {1}, .max_tokens = 9}).tokens, std::vector{first});
}

TEST_F(Load, TakesSamplingDefaultsAsTransformersDoes) {
  const auto sampling = [&](const std::string& json) {
    write_file(folder_ / "generation_config.json", json);
    return inspect().sampling;
  };
  EXPECT_EQ(sampling(R"({"temperature": 0.5})").temperature, 0);
  EXPECT_EQ(sampling(R"({"repetition_penalty": 1.5})").repetition_penalty, 1.5F);
  EXPECT_EQ(sampling(R"({"do_sample": true, "top_k": -1})").top_k, 0);
  const Sampling sampled = sampling(R"({"do_sample": true, "top_p": 0.75, "min_p": null})");
  EXPECT_EQ(sampled.temperature, 1);
  EXPECT_EQ(sampled.top_k, 50);
  EXPECT_EQ(sampled.top_p, 0.75F);
  EXPECT_EQ(sampled.min_p, 0);
  EXPECT_EQ(warnings_, "");
  sampling(R"({"num_beams": 4})");
  EXPECT_NE(warnings_.find("num_beams"), std::string::npos);
  EXPECT_TRUE(refuses([&] { sampling(R"({"top_p": 90})"); }, ErrorKind::bad_file,
                      {"generation_config.json", "top_p"}));
}

TEST_F(Load, WarnsOnStandardErrorUnlessACallbackListens) {
  write_file(folder_ / "generation_config.json", R"({"num_beams": 4})");
  ::testing::internal::CaptureStderr();
  inspect();
  EXPECT_EQ(::testing::internal::GetCapturedStderr(), "");
  ::testing::internal::CaptureStderr();
  load();
  EXPECT_EQ(::testing::internal::GetCapturedStderr(), "nybble: warning: " + warnings_);
}

TEST_F(Load, ReportsTheTrueSizes) {
  const ModelInfo info = inspect({.low_bit = "sym_int4"});
  const int matrix_weights = 2 * 50 * 40 + 2 * (2 * 40 * 40 + 2 * 20 * 40 + 3 * 72 * 40);
  const int blocks = 2 * 8 + 2 * (2 * 6 + 2 * 4 + 2 * 10 + 9);
  EXPECT_EQ(info.parameters, matrix_weights + 5 * 40);
  EXPECT_DOUBLE_EQ(info.bits_per_weight, 8.0 * 288 * blocks / matrix_weights);
  EXPECT_EQ(info.weight_bytes, load({.low_bit = "sym_int4"}).info().weight_bytes);
  EXPECT_EQ(info.kv_cache, "f16");
  EXPECT_EQ(inspect({.low_bit = "f32"}).kv_cache, "f32");
  EXPECT_EQ(inspect({.low_bit = "f32", .kv_cache = "f16"}).kv_cache, "f16");
}

TEST_F(Load, ChecksTheContextAgainstTheModel) {
  EXPECT_EQ(inspect().context, 128);
  EXPECT_EQ(warnings_, "");
  EXPECT_EQ(inspect({.context = 129}).context, 129);
  EXPECT_NE(warnings_.find("128"), std::string::npos);
  model_.config["max_position_embeddings"] = "131072";
  EXPECT_EQ(inspect({.device = "cpu"}).context, 131072);
  EXPECT_EQ(inspect({.device = "cpu", .cache_tokens = 20000}).context, 20000);
  EXPECT_EQ(inspect({.cache_tokens = 1000}).context, 1000);
  model_ = tiny_gpt2();
  EXPECT_TRUE(refuses([&] { inspect({.context = 33}); }, kInvalid, {"33", "32 positions"}));
}

TEST_F(Load, TakesTheLongestContextThatFitsMaxMemory) {
  model_.config["max_position_embeddings"] = "10000000";
  const auto total = [](const ModelInfo& info) {
    return info.weight_bytes + info.cache_bytes + info.scratch_bytes;
  };
  const ModelInfo info = inspect({.device = "cpu", .max_memory = 150'000'000});
  EXPECT_EQ(warnings_, "");
  EXPECT_GT(info.context, 8192);
  EXPECT_EQ(info.cache_tokens, info.context);
  EXPECT_EQ(info.memory_budget, 150'000'000U);
  EXPECT_LT(total(info), info.memory_budget);
  EXPECT_TRUE(refuses(
      [&] { load({.device = "cpu", .context = info.context + 64, .max_memory = 150'000'000}); },
      ErrorKind::out_of_memory, {"max_memory is 150 MB", std::to_string(info.context)}));

  const ModelInfo by_default = inspect({.device = "cpu"});
  EXPECT_LT(total(by_default), by_default.memory_budget / 4 * 3);
}

TEST_F(Load, RefusesABadOptionByName) {
  const std::vector<std::pair<LoadOptions, std::string>> cases = {
      {{.low_bit = "int4"}, "sym_int4"},
      {{.device = "cuda"}, "cuda"},
      {{.decode_device = "tpu"}, "decode device"},
      {{.kv_cache = "q8"}, "q8"},
      {{.threads = -1}, "threads"},
      {{.context = -5}, "context"},
      {{.context = 100, .cache_tokens = 64}, "cache_tokens"},
  };
  for (const auto& each : cases) {
    EXPECT_TRUE(refuses([&] { inspect(each.first); }, kInvalid, {each.second}));
  }
  EXPECT_TRUE(refuses([&] { inspect({.device = "npu"}); }, ErrorKind::device, {"npu"}));
  EXPECT_EQ(inspect({.device = "reference"}).decode_device, "reference");
  EXPECT_EQ(inspect({.device = "cpu"}).device_reason, "");
  EXPECT_NE(inspect().device_reason, "");
}

TEST_F(Load, SaysWhereAMistypedPathGoesWrong) {
  EXPECT_TRUE(refuses([&] { Model::load((folder_ / "modles" / "tiny").string()); },
                      ErrorKind::not_found, {"has no modles"}));
  EXPECT_TRUE(refuses([] { Model::load(""); }, kInvalid, {"folder"}));
}

TEST_F(Load, ReportsProgressAndCanBeAbandoned) {
  std::vector<Progress> steps;
  load({.on_progress = [&](const Progress& progress) { steps.push_back(progress); }});
  ASSERT_GT(steps.size(), 10);
  EXPECT_TRUE(std::ranges::is_sorted(steps, {}, &Progress::done));
  EXPECT_EQ(steps.back().done, steps.back().total);
  const auto abandon = [](const Progress&) { throw Error(ErrorKind::cancelled, "enough"); };
  EXPECT_TRUE(refuses([&] { load({.on_progress = abandon}); }, ErrorKind::cancelled, {"enough"}));
}

TEST_F(Load, KeepsTheModelAliveForAStream) {
  Stream stream = load().submit({.prompt = {1}, .max_tokens = 20});
  int events = 0;
  while (stream.next()) ++events;
  EXPECT_EQ(events, 21);
}

TEST_F(Load, GivesFiniteLogitsWhenActivationsPassTheRangeOfF16) {
  for (const char* name : {"post_attention_layernorm", "input_layernorm"}) {
    for (float& gain : model_.tensors.at(fmt::format("model.layers.0.{}.weight", name)).values) {
      gain *= 1e6F;
    }
    for (const char* low_bit : {"sym_int4", "sym_int8", "fp16", "f32"}) {
      const Output output = run_greedy(load({.low_bit = low_bit}));
      EXPECT_TRUE(std::ranges::all_of(output.logits, [](float x) { return std::isfinite(x); }))
          << name << ", " << low_bit;
    }
  }
}

Graph graph_of(const TinyModel& model, std::optional<Encoding> low_bit) {
  Checkpoint checkpoint = model.checkpoint();
  Graph graph = models::build_network(checkpoint).decoder;
  choose_encodings(graph, {.low_bit = parse_low_bit(low_bit ? encoding_name(*low_bit) : "auto")});
  return graph;
}

TEST(LowBit, AutoGivesTheHeadSixBitsAndANamedTypeAllButPositions) {
  for (const Weight& weight : graph_of(tiny_llama(), std::nullopt).weights()) {
    EXPECT_EQ(weight.encoding(),
              weight.name() == "lm_head.weight" ? Encoding::sym_int6 : Encoding::sym_int4);
  }
  EXPECT_EQ(graph_of(tiny_gpt2(), std::nullopt).token_table().encoding(), Encoding::sym_int5);
  for (const Weight& weight : graph_of(tiny_gpt2(), Encoding::sym_int4).weights()) {
    const Encoding usual = is_outlier_weight(weight) ? Encoding::fp16 : Encoding::sym_int4;
    EXPECT_EQ(weight.encoding(), weight.name() == "transformer.wpe.weight" ? Encoding::f32 : usual);
  }
}

TEST(MemoryFit, ShrinksADefaultContextAndOtherwiseSaysWhatWouldFit) {
  const PlacedBackend backend(request_devices({.device = "reference", .threads = 1}), "", {});
  const Graph graph = graph_of(tiny_llama(), Encoding::f32);
  const auto fit = [&](const Capacity& wanted, std::size_t bytes) {
    return fit_memory(backend, graph, wanted, {.bytes = bytes});
  };
  const auto least_bytes = [&](int context) {
    return *std::ranges::partition_point(
        std::views::iota(std::size_t{0}, std::size_t{1} << 32),
        [&](std::size_t bytes) { return !fit({.context = context}, bytes).refusal.empty(); });
  };

  const MemoryFit shrunk = fit({.context = 8192, .may_shrink = true}, least_bytes(2048));
  EXPECT_EQ(shrunk.capacity.context, 2048);
  EXPECT_NE(shrunk.warning.find("2048"), std::string::npos);
  EXPECT_EQ(shrunk.refusal, "");

  EXPECT_TRUE(fit({.context = 8192}, least_bytes(2048)).refusal.ends_with("2048 tokens would fit"));
  EXPECT_NE(fit({.context = 512}, least_bytes(512) - 1).refusal.find("sym_int8"),
            std::string::npos);
  const std::size_t least_megabytes = (least_bytes(512) + 999'999) / 1'000'000;
  EXPECT_NE(
      fit({.context = 8192}, 1000).refusal.find(fmt::format("512 needs {} MB", least_megabytes)),
      std::string::npos);
  EXPECT_EQ(main_encoding(graph), Encoding::f32);

  const Capacity shared{.context = 512, .cache_tokens = 8192, .cache_may_shrink = true};
  EXPECT_EQ(fit(shared, least_bytes(8192) * 2).capacity.cache_tokens, 8192);
  EXPECT_THAT(fit(shared, least_bytes(2048)).capacity.cache_tokens,
              ::testing::AllOf(::testing::Ge(2048), ::testing::Lt(4096)));
  EXPECT_NE(fit(shared, least_bytes(512) - 1).refusal, "");
}

}  // namespace
}  // namespace nybble::testing
