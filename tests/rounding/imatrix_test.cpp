// The older format, and damage. tests/parity/test_quality.py has GGUF from the gguf package.

#include "rounding/calibration/imatrix.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <filesystem>
#include <fstream>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "nybble/error.h"
#include "support/random_graph.h"

namespace nybble::calibration {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

std::string word(std::size_t value) {
  const auto bits = static_cast<std::uint32_t>(value);
  return {reinterpret_cast<const char*>(&bits), sizeof bits};
}

std::string entry(const std::string& name, const std::vector<float>& values) {
  return word(name.size()) + name + word(7) + word(values.size()) +
         std::string(reinterpret_cast<const char*>(values.data()), 4 * values.size());
}

InputGroup group(Role role, const std::string& name, int columns, int expert = -1) {
  const Weight weight = testing::RandomSource(1).table(2, columns, Encoding::f32);
  return {.role = role,
          .expert = expert,
          .readers = {{Weight(name, weight.source())}},
          .routed = expert >= 0};
}

class Imatrix : public ::testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove(path); }

  ImportanceMatrix read(const std::string& bytes) const {
    std::ofstream(path, std::ios::binary) << bytes;
    return ImportanceMatrix(path);
  }

  std::filesystem::path path = std::filesystem::temp_directory_path() /
                               ("nybble-" + std::to_string(std::random_device()()) + ".dat");
  std::string good = word(3) + entry("blk.12.attn_qkv.weight", {1, 4}) +
                     entry("blk.1.ffn_down_exps.weight", {2, 1, 1, 1, 1, 8}) +
                     entry("output.weight", {8, 2});
};

TEST_F(Imatrix, EntriesAreFoundByLayerAndRole) {
  const ImportanceMatrix file = read(good + word(7) + word(4) + "text");
  const auto squares = [&](auto... parts) { return file.input_squares(group(parts...)); };
  EXPECT_THAT(squares(Role::mixer_input, "h.12.attn.c_attn.weight.1", 2), ElementsAre(0.25, 1));
  EXPECT_THAT(squares(Role::mixer_input, "h.1.attn.c_attn.weight.1", 2), ElementsAre());
  EXPECT_THAT(squares(Role::head, "lm_head.weight", 2), ElementsAre(1, 0.25));
  const char* expert = "model.layers.1.mlp.experts.2.down_proj.weight";
  EXPECT_THAT(squares(Role::contraction, expert, 2, 2), ElementsAre(0.125, 1));
  EXPECT_THAT(squares(Role::contraction, expert, 2, 1), ElementsAre());  // never chosen
  EXPECT_THAT([&] { squares(Role::contraction, expert, 2, 3); },
              ThrowsMessage<Error>(HasSubstr("another model")));
  EXPECT_THAT([&] { squares(Role::head, "lm_head.weight", 3); },
              ThrowsMessage<Error>(HasSubstr("another model")));
}

TEST_F(Imatrix, ASharedExpertHasItsOwnEntries) {
  testing::RandomSource random(2);
  const auto matrix = [&](const std::string& name) {
    const Weight weight("layers.1." + name, random.table(2, 2, Encoding::f32).source());
    weight.set_encoding(Encoding::sym_int4);
    return weight;
  };
  GraphBuilder graph;
  const ValueId x = graph.add(PickRows{}, {graph.add(Embed{random.table(4, 2, Encoding::f32)})});
  const Experts shared{.experts = {{matrix("gate"), matrix("up"), matrix("down")}}, .chosen = 1};
  graph.add(shared, {x, graph.add(random.linear(1, 2, Encoding::f32), {x})});
  const std::vector<InputGroup> groups = find_input_groups(std::move(graph).finish());
  const ImportanceMatrix file = read(word(2) + entry("blk.1.ffn_down_exps.weight", {2, 1, 1, 8}) +
                                     entry("blk.1.ffn_down_shexp.weight", {1, 4}));
  EXPECT_THAT(file.input_squares(groups.back()), ElementsAre(0.25, 1));
}

TEST_F(Imatrix, DamageIsRefusedWithTheFilesName) {
  std::vector<std::string> damaged = {word(0), word(1) + entry("output.weight", {1, NAN}),
                                      word(1) + entry("output.weight", {1, -1}),
                                      word(1) + word(0xFFFFFFFF), "Some text, by mistake."};
  for (std::size_t size = 0; size < good.size(); ++size) damaged.push_back(good.substr(0, size));
  for (const std::string& bytes : damaged) {
    EXPECT_THAT([&] { read(bytes); }, ThrowsMessage<Error>(HasSubstr(path.string())));
  }
}

}  // namespace
}  // namespace nybble::calibration
