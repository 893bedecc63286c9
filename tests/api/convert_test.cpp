#if !defined(_WIN32)
#include <sys/resource.h>
#endif

#include <csignal>
#include <set>

#include "api/run_model.h"
#include "checkpoint/tiny_model.h"
#include "support/link.h"

namespace nybble::testing {
namespace {

using Names = std::set<std::string>;

Names names_in(const fs::path& folder) {
  Names names;
  for (const auto& entry : fs::directory_iterator(folder))
    names.insert(entry.path().filename().string());
  return names;
}

class Convert : public ::testing::Test {
 protected:
  void expect_only_the_earlier_model() {
    EXPECT_EQ(Model::inspect(saved_).low_bit, "sym_int4");
    EXPECT_EQ(names_in(root_.path()), (Names{"saved é", "source"}));
  }

  TemporaryFolder root_;
  std::string source_ = tiny_llama().write(root_ / "source");
  std::string saved_ = (root_ / "saved é").string();
};

TEST_F(Convert, SavedAndLoadedEqualsQuantizedOnLoad) {
  TinyModel head_only = tiny_llama();
  head_only.config["tie_word_embeddings"] = "true";
  head_only.tensors.erase("model.embed_tokens.weight");
  TinyModel untied_after_all = tiny_llama();
  untied_after_all.config["tie_word_embeddings"] = "true";

  for (const TinyModel& model : {tiny_llama(), tiny_gpt2(), head_only, untied_after_all}) {
    model.write(source_);
    for (const char* low_bit : {"auto", "sym_int4", "sym_int8", "fp16", "bf16", "f32"}) {
      Model::convert(source_, saved_, {.low_bit = low_bit});
      const Model direct = Model::load(source_, {.low_bit = low_bit});
      const Model loaded = Model::load(saved_);
      EXPECT_EQ(run_greedy(loaded).logits, run_greedy(direct).logits) << low_bit;
      EXPECT_EQ(loaded.info().bits_per_weight, direct.info().bits_per_weight);
      EXPECT_EQ(loaded.info().parameters, direct.info().parameters);
      direct.save(root_ / "again");
      EXPECT_EQ(run_greedy(Model::load((root_ / "again").string())).logits,
                run_greedy(direct).logits);
    }
  }
}

TEST_F(Convert, CopiesASavedModelExactlyAndWarnsOnlyOfAnotherType) {
  Model::convert(source_, saved_, {.low_bit = "sym_int8"});
  std::string warnings;
  LoadOptions options{.on_warning = [&](std::string_view message) { warnings += message; }};
  Model::convert(saved_, root_ / "a/b/", options);
  EXPECT_EQ(read_file(root_ / "a/b/nybble.safetensors"), read_file(saved_ + "/nybble.safetensors"));
  EXPECT_EQ(warnings, "");
  options.low_bit = "sym_int4";
  EXPECT_EQ(Model::load(saved_, options).info().low_bit, "sym_int4");
  EXPECT_NE(warnings.find("sym_int8"), std::string::npos);
}

TEST_F(Convert, TakesAlongWhatTheModelNeedsAsPlainFiles) {
  write_file(root_ / "blob", R"({"eos_token_id": 5})");
  link_or_copy(root_ / "blob", root_ / "source/generation_config.json");
  write_file(root_ / "source/additional_chat_templates/tool_use.jinja", "tools");
  write_file(root_ / "source/README.md", "notes");
  Model::convert(source_, saved_);
  Model::convert(source_, saved_);
  fs::remove_all(source_);
  fs::remove(root_ / "blob");
  EXPECT_EQ(names_in(saved_), (Names{"additional_chat_templates", "config.json",
                                     "generation_config.json", "nybble.safetensors"}));
  EXPECT_EQ(read_file(saved_ + "/additional_chat_templates/tool_use.jinja"), "tools");
  EXPECT_EQ(Model::load(saved_).info().stop_tokens, std::vector{5});
}

TEST_F(Convert, ReplacesOnlyAnEmptyFolderOrAnEarlierSavedModel) {
  fs::create_directory(saved_);
  Model::convert(source_, saved_);
  write_file(saved_ + "/notes.txt", "mine");
  const std::string other = tiny_gpt2().write(root_ / "other");
  const auto refused = [&](const std::string& from, const fs::path& to, const std::string& part) {
    return refuses([&] { Model::convert(from, to); }, kInvalid, {part});
  };
  EXPECT_TRUE(refused(source_, saved_, "notes.txt"));
  EXPECT_TRUE(refused(source_, root_ / "absent" / ".." / "other", "config.json"));
  EXPECT_TRUE(refused(source_, saved_ + "/notes.txt", "is a file"));
  EXPECT_TRUE(refused(source_, "", "folder"));
  EXPECT_EQ(read_file(saved_ + "/notes.txt"), "mine");
  EXPECT_EQ(Model::inspect(other).family, "gpt2");
}

TEST_F(Convert, KeepsAFileThatAppearsMeanwhile) {
  const auto add_notes = [&](const Progress&) { write_file(saved_ + "/notes.txt", "mine"); };
  EXPECT_TRUE(refuses([&] { Model::convert(source_, saved_, {.on_progress = add_notes}); },
                      kInvalid, {"notes.txt"}));
  EXPECT_EQ(names_in(saved_), Names{"notes.txt"});
}

TEST_F(Convert, LeavesARunningModelAndAnotherConversionAlone) {
  Model::convert(source_, saved_);
  const Model running = Model::load(saved_);
  const Output before = run_greedy(running);
  const auto beside = [&](const Progress& progress) {
    if (progress.done == progress.total) Model::convert(source_, root_ / "beside");
  };
  Model::convert(source_, saved_, {.low_bit = "f32", .on_progress = beside});
  EXPECT_EQ(Model::inspect(saved_).low_bit, "f32");
  EXPECT_EQ(run_greedy(running).logits, before.logits);
}

#if !defined(_WIN32)  // these need links, limits on a file's size, and fork()
TEST_F(Convert, FollowsALink) {
  Model::convert(source_, saved_);
  fs::create_directory_symlink(saved_, root_ / "link");
  EXPECT_TRUE(refuses([&] { Model::convert(saved_ + "/config.json", root_ / "link"); }, kInvalid,
                      {"being converted"}));
  Model::convert(tiny_gpt2().write(root_ / "other"), root_ / "link");
  EXPECT_TRUE(fs::is_symlink(root_ / "link"));
  EXPECT_EQ(Model::inspect(saved_).family, "gpt2");
}

TEST_F(Convert, AFailedWriteLosesNothing) {
  Model::convert(source_, saved_);
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit tight{.rlim_cur = 20000, .rlim_max = usual.rlim_max};
  setrlimit(RLIMIT_FSIZE, &tight);
  const auto result = refuses([&] { Model::convert(source_, saved_, {.low_bit = "f32"}); },
                              ErrorKind::io, {"saved é/nybble.safetensors"});
  setrlimit(RLIMIT_FSIZE, &usual);
  EXPECT_TRUE(result);
  expect_only_the_earlier_model();
}

using ConvertDeathTest = Convert;

TEST_F(ConvertDeathTest, AKillLosesNothingAndItsRemainsAreCleanedUp) {
  Model::convert(source_, saved_, {.threads = 1});
  const auto die_halfway = [](const Progress& progress) {
    if (progress.done > progress.total / 2) std::raise(SIGKILL);
  };
  EXPECT_EXIT(Model::convert(source_, saved_, {.low_bit = "f32", .on_progress = die_halfway}),
              ::testing::KilledBySignal(SIGKILL), "");
  EXPECT_EQ(Model::inspect(saved_).low_bit, "sym_int4");

  const std::string remains = (root_ / *names_in(root_.path()).begin()).string();
  EXPECT_TRUE(refuses([&] { Model::load(remains); }, ErrorKind::bad_file, {"cut short"}));
  Model::convert(source_, saved_);
  expect_only_the_earlier_model();
}
#endif

// Never save these folders again: users' models of every version must load for ever. Their expected
// logits are those of transformers, as tests/parity/test_saved_format.py checks.
void expect_its_logits(const std::string& folder) {
  const Config expected = Config::read(folder + ".json");
  const std::vector<double> logits = expected.numbers("last_logits");
  const Model model = Model::load(folder, {.device = "reference", .kv_cache = "f32"});
  const Output output = run_greedy(model, expected.integers("prompt"), 1);
  ASSERT_EQ(logits.size(), model.info().vocabulary);
  const std::size_t last = (expected.integers("prompt").size() - 1) * logits.size();
  for (std::size_t i = 0; i < logits.size(); ++i) {
    EXPECT_NEAR(output.logits.at(last + i), logits[i], 1e-3);
  }
}

TEST(SavedFormat, Version1StillGivesItsLogits) {
  expect_its_logits("tests/api/saved-v1");
  expect_its_logits("tests/api/saved-v1-outliers");
}

TEST(SavedFormat, Version2StillGivesItsLogits) { expect_its_logits("tests/api/saved-v2"); }

}  // namespace
}  // namespace nybble::testing
