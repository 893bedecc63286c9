#include <gtest/gtest.h>

#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "base/checked.h"
#include "checkpoint/computed_rows.h"
#include "checkpoint/gguf/model.h"
#include "model_files/gguf_names.h"
#include "tiny_model.h"

namespace nybble::gguf {
namespace {

using testing::refuses;

template <typename T>
std::string raw(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string text(const std::string& value) { return raw<std::uint64_t>(value.size()) + value; }

struct Writer {
  void set(const std::string& key, std::uint32_t type, const std::string& value) {
    keys.push_back(text(key) + raw(type) + value);
  }

  // Of Q8_0, two blocks to a row.
  void add(const std::string& name, std::uint64_t rows, std::uint64_t offset) {
    tensors.push_back(text(name) + raw(2) + raw<std::uint64_t>(64) + raw(rows) + raw(8) +
                      raw(offset));
  }

  std::string header() const {
    std::string bytes =
        "GGUF" + raw(3) + raw<std::uint64_t>(tensors.size()) + raw<std::uint64_t>(keys.size());
    for (const std::string& key : keys) bytes += key;
    for (const std::string& tensor : tensors) bytes += tensor;
    bytes.resize(round_up<std::size_t>(bytes.size(), 32));
    return bytes;
  }

  std::string file() const { return header() + std::string(kDataBytes, '\x11'); }

  static constexpr std::size_t kDataBytes = 2 * 8 * 68;
  std::vector<std::string> keys;
  std::vector<std::string> tensors;
};

Writer small_llama() {
  Writer writer;
  writer.set("general.architecture", 8, text("llama"));
  writer.set("llama.block_count", 4, raw(1));
  writer.set("llama.context_length", 10, raw<std::uint64_t>(16));
  writer.set("llama.embedding_length", 5, raw(64));
  writer.set("llama.attention.head_count", 9, raw(4) + raw<std::uint64_t>(1) + raw(2));
  writer.set("llama.attention.key_length", 0, "\4");
  writer.set("llama.attention.layer_norm_rms_epsilon", 6, raw(0.5F));
  writer.set("tokenizer.ggml.tokens", 9, raw(8) + raw<std::uint64_t>(2) + text("a") + text("\xFF"));
  writer.add("token_embd.weight", 8, 0);
  writer.add("blk.0.attn_q.weight", 8, Writer::kDataBytes / 2);
  return writer;
}

File parsed(const std::string& bytes) { return parse(std::as_bytes(std::span(bytes)), "the file"); }

TEST(Gguf, ReadsMetadataAndTensors) {
  const std::string bytes = small_llama().file();
  const File file = parsed(bytes);
  EXPECT_EQ(file.strings("tokenizer.ggml.tokens").back(), "\xFF");
  const Model model = read_model(file);
  EXPECT_EQ(model.config.integer("num_attention_heads"), 2);
  EXPECT_EQ(model.config.number("rms_norm_eps"), 0.5);
  EXPECT_EQ(model.config.flag("tie_word_embeddings"), true);
  const Tensor& queries = model.tensors.at("model.layers.0.self_attn.q_proj.weight");
  EXPECT_EQ(queries.shape, (std::vector<std::size_t>{8, 64}));

  const std::string vocabulary = without_tensors(file);
  EXPECT_TRUE(parsed(vocabulary).tensors.empty());
  EXPECT_EQ(parsed(vocabulary).string_lists, file.string_lists);
}

TEST(Gguf, RefusesEveryTruncation) {
  const std::string bytes = small_llama().file();
  for (std::size_t size = 4; size < bytes.size(); ++size) {
    EXPECT_TRUE(
        refuses([&] { parsed(bytes.substr(0, size)); }, ErrorKind::bad_file, {"cut short"}));
  }
}

TEST(Gguf, RefusesAHeaderThatContradictsItself) {
  const auto refused = [](const std::function<void(Writer&)>& edit, const std::string& cause) {
    Writer writer = small_llama();
    edit(writer);
    return refuses([&] { parsed(writer.file()); }, ErrorKind::bad_file, {"the file", cause});
  };
  EXPECT_TRUE(refused([](Writer& w) { w.add("x", 1, 32); }, "inside another"));
  EXPECT_TRUE(refused([](Writer& w) { w.add("x", 0, Writer::kDataBytes + 1); }, "misaligned"));
  EXPECT_TRUE(refused([](Writer& w) { w.add("x", 1, ~std::uint64_t{31}); }, "overflows"));
  EXPECT_TRUE(refused([](Writer& w) { w.add("x", std::uint64_t{1} << 60, 0); }, "overflows"));
  EXPECT_TRUE(refused([](Writer& w) { w.tensors.push_back(w.tensors[0]); }, "twice"));
  EXPECT_TRUE(refused([](Writer& w) { w.keys.push_back(w.keys[0]); }, "twice"));
  EXPECT_TRUE(refused([](Writer& w) { w.set("x", 13, ""); }, "unknown value type 13"));
  EXPECT_TRUE(refused([](Writer& w) { w.set("x", 9, raw(0) + raw(~std::uint64_t{0})); }, "limit"));
  EXPECT_TRUE(refused([](Writer& w) { w.set("general.alignment", 4, raw(24)); }, "power of two"));
}

TEST(Gguf, ADamagedHeaderIsReadOrRefused) {
  const Writer writer = small_llama();
  std::mt19937 random(1);
  int refusals = 0;
  constexpr int kTrials = 3000;
  for (int trial = 0; trial < kTrials; ++trial) {
    std::string bytes = writer.file();
    bytes[random() % writer.header().size()] = static_cast<char>(random());
    try {
      const File file = parsed(bytes);
      read_generation_config(file);
      for (const auto& [name, tensor] : read_model(file).tensors) read_floats(*tensor.source);
    } catch (const Error&) {
      ++refusals;
    }
  }
  EXPECT_GT(refusals, kTrials / 2);
  EXPECT_LT(refusals, kTrials);
}

TEST(GgufNames, FindsModelsByTheirFirstParts) {
  const std::vector<std::string> names = {
      "a-00002-of-00002.gguf", "a-00003-of-00002.gguf", "._b.gguf",       "b.imatrix.gguf",
      "b-imatrix-Q4_0.GGUF",   "b-mmproj.gguf",         "tokenizer.gguf", "notes.txt"};
  EXPECT_EQ(model_names(names),
            (std::vector<std::string>{"a-00001-of-00002.gguf", "a-00003-of-00002.gguf",
                                      "b-imatrix-Q4_0.GGUF"}));
}

}  // namespace
}  // namespace nybble::gguf
