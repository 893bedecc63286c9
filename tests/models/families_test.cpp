#include <array>

#include "checkpoint/tiny_model.h"
#include "models/registry.h"

// What the families make of their settings. tests/parity/test_families.py checks their logits.
namespace nybble::testing {
namespace {

constexpr ErrorKind kBad = ErrorKind::bad_file;
constexpr const char* kEmbedding = "model.embed_tokens.weight";
constexpr const char* kHead = "lm_head.weight";

using Settings = std::map<std::string, std::string>;

models::Network build(TinyModel model, const Settings& settings = {}) {
  for (const auto& [key, value] : settings) model.config[key] = value;
  Checkpoint checkpoint = model.checkpoint();
  return models::build_network(checkpoint);
}

bool is_tied(const Graph& graph) {
  return std::get<Linear>(graph.nodes.back().op).weight.same_as(graph.token_table());
}

std::vector<int> windows(const TinyModel& model, const Settings& settings) {
  std::vector<int> found;
  for (const StateSpec& state : build(model, settings).decoder.states)
    found.push_back(state.window);
  return found;
}

Rotary rotary(const Settings& settings) {
  for (const Node& node : build(tiny_llama(), settings).decoder.nodes) {
    if (const auto* rotate = std::get_if<Rotate>(&node.op)) return rotate->rotary;
  }
  throw std::logic_error("no Rotate");
}

TEST(Families, EmitOpsInTheOrderThatBackEndsFuse) {
  const std::vector<Op> kinds = {Add{}, PickRows{}, Gate{}, Attention{}, Rotate{}, Norm{}};
  std::string letters;
  for (const Node& node : build(tiny_llama()).decoder.nodes) {
    char letter = std::holds_alternative<Linear>(node.op) ? 'L' : 'E';
    for (std::size_t i = 0; i < kinds.size(); ++i) {
      if (kinds[i].index() == node.op.index()) letter = "+PGARN"[i];
    }
    letters += letter;
  }
  EXPECT_EQ(letters, "ENLLLRRAL+NLLGL+NLLLRRAPLP+NLLGL+NL");
}

TEST(Families, TieTheHeadHoweverItIsStored) {
  const Settings tied = {{"tie_word_embeddings", "true"}};
  TinyModel both = tiny_llama();
  EXPECT_FALSE(is_tied(build(both, tied).decoder)) << "two different matrices";
  both.tensors[kHead] = both.tensors[kEmbedding];
  EXPECT_TRUE(is_tied(build(both, tied).decoder));
  for (const char* dropped : {kEmbedding, kHead}) {
    TinyModel model = both;
    model.tensors.erase(dropped);
    EXPECT_TRUE(is_tied(build(model, tied).decoder));
    EXPECT_TRUE(refuses([&] { build(model); }, kBad, {dropped}));
  }
}

TEST(Families, NeedEveryTensorInItsShape) {
  for (const TinyModel& whole : {tiny_llama(), tiny_gpt2()}) {
    for (const auto& entry : whole.tensors) {
      const std::string& name = entry.first;
      if (name == "h.0.attn.bias") continue;
      TinyModel model = whole;
      model.add(name, {7, 9});
      EXPECT_TRUE(refuses([&] { build(model); }, kBad, {name, "[7, 9]"}));
      model.tensors.erase(name);
      EXPECT_TRUE(refuses([&] { build(model); }, kBad, {name}));
    }
  }
}

TEST(Families, IgnoreOnlyKnownBuffers) {
  TinyModel model = tiny_llama();
  model.add("model.layers.0.self_attn.rotary_emb.inv_freq", {5});
  EXPECT_EQ(build(model).layers, 2);
  EXPECT_TRUE(refuses([&] { build(model, {{"num_hidden_layers", "1"}}); }, kBad, {"layers.1."}));
  model.add("model.layers.0.self_attn.q_proj.bias", {40});
  EXPECT_TRUE(refuses([&] { build(model); }, kBad, {"q_proj.bias", "does not use"}));
}

TEST(Families, AreFoundByTypeOrArchitecture) {
  EXPECT_EQ(
      build(tiny_gpt2(), {{"model_type", "null"}, {"architectures", R"(["GPT2LMHeadModel"])"}})
          .trained_context,
      32);
  EXPECT_TRUE(refuses([] { build(tiny_llama(), {{"model_type", "\"mamba\""}}); },
                      ErrorKind::unsupported, {"mamba", "gpt2", "llama", "mistral", "qwen3"}));
  EXPECT_TRUE(refuses([] { build(tiny_llama(), {{"model_type", "null"}}); }, kBad, {"model_type"}));
}

TEST(Families, NameASettingThatCannotBeRight) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"num_attention_heads", "0"},
      {"num_key_value_heads", "3"},
      {"head_dim", "7"},
      {"hidden_size", "2"},
      {"vocab_size", "1e12"},
      {"rms_norm_eps", "-1"},
      {"rope_theta", "0"},
      {"rope_scaling", R"({"type": "linear"})"},
      {"rope_scaling", R"({"type": "longrope", "short_factor": [1], "long_factor": [1]})"},
  };
  for (const auto& setting : cases) {
    EXPECT_TRUE(
        refuses([&] { build(tiny_llama(), {setting}); }, kBad, {"config.json", setting.first}));
  }
}

TEST(Families, RefuseWhatTheyCannotApply) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"hidden_act", "\"mish\""},
      {"partial_rotary_factor", "0.5"},
      {"rope_scaling", R"({"rope_type": "spiral", "factor": 2})"},
      {"rope_parameters", R"({"full_attention": {"rope_theta": 5}})"},
  };
  for (const auto& setting : cases) {
    EXPECT_TRUE(
        refuses([&] { build(tiny_llama(), {setting}); }, ErrorKind::unsupported, {setting.first}));
  }
}

TEST(Families, RefuseTheirVariantsThatComputeSomethingElse) {
  const std::vector<std::array<std::string, 3>> cases = {
      {"chatglm", "pre_seq_len", "128"},
      {"chatglm", "quantization_bit", "4"},
      {"chatglm", "rmsnorm", "false"},
      {"chatglm", "position_encoding_2d", "false"},
      {"gemma3_text", "use_bidirectional_attention", "true"},
      {"minicpm", "num_experts", "8"},
      {"qwen", "rotary_pct", "0.5"},
      {"qwen", "visual", R"({"width": 1664})"},
  };
  for (const auto& row : cases) {
    const Settings settings = {{"model_type", '"' + row[0] + '"'}, {row[1], row[2]}};
    EXPECT_TRUE(refuses([&] { build(tiny_llama(), settings); }, ErrorKind::unsupported, {row[1]}));
  }
}

TEST(Families, NameASizeThatTheirHeadsCannotHave) {
  const std::vector<std::array<std::string, 3>> cases = {
      {"chatglm", "kv_channels", "6"},
      {"qwen", "kv_channels", "7"},
      {"phi3", "partial_rotary_factor", "0.35"},
      {"phi3", "partial_rotary_factor", "0"},
      {"smollm3", "no_rope_layers", "[1]"},
      {"llama", "rope_scaling", R"({"type": "mrope", "mrope_section": [1, 1, 1]})"},
  };
  for (const auto& row : cases) {
    const Settings settings = {{"model_type", '"' + row[0] + '"'}, {row[1], row[2]}};
    EXPECT_TRUE(refuses([&] { build(tiny_llama(), settings); }, kBad, {row[1]}));
  }
}

TEST(Families, GiveEachPairItsAxis) {
  const auto axes = [](const std::string& more) {
    return rotary({{"rope_scaling", R"({"mrope_section": [2, 2, 1])" + more + "}"}}).axes;
  };
  EXPECT_EQ(axes(""), (std::vector<std::uint8_t>{0, 0, 1, 1, 2}));
  EXPECT_EQ(axes(R"(, "mrope_interleaved": true)"), (std::vector<std::uint8_t>{0, 1, 2, 0, 1}));
}

TEST(Families, ReadEachSpellingOfTheRotarySettings) {
  const Rotary current =
      rotary({{"rope_parameters", R"({"rope_type": "linear", "factor": 2, "rope_theta": 500})"}});
  EXPECT_NE(current, rotary({{"rope_theta", "500"}}));
  for (const std::string key : {"type", "rope_type"}) {
    EXPECT_EQ(current, rotary({{"rope_theta", "5e2"},
                               {"rope_scaling", "{\"" + key + R"(": "linear", "factor": 2.0})"}}));
  }
  EXPECT_EQ(rotary({{"rope_scaling", "null"}}), rotary({{"rope_theta", "10000"}}));
}

TEST(Families, ExtendTheContextByTheRotaryScaling) {
  const Settings yarn = {{"rope_scaling", R"({"type": "yarn", "factor": 4})"}};
  EXPECT_EQ(build(tiny_llama(), yarn).trained_context, 512);
}

TEST(Families, TellANullWindowFromAnAbsentOne) {
  TinyModel mistral = tiny_llama();
  mistral.config["model_type"] = "\"mistral\"";
  EXPECT_EQ(windows(mistral, {}), (std::vector{4096, 4096}));
  EXPECT_EQ(windows(mistral, {{"sliding_window", "null"}}), (std::vector{0, 0}));
  EXPECT_EQ(windows(tiny_llama(), {{"sliding_window", "9"}}), (std::vector{0, 0}));
  EXPECT_TRUE(refuses([&] { build(mistral, {{"layer_types", R"(["full_attention"])"}}); }, kBad,
                      {"layer_types", "2 layers"}));
}

}  // namespace
}  // namespace nybble::testing
