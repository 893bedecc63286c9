#include <random>
#include <span>
#include <string>

#include "checkpoint/tiny_model.h"
#include "checkpoint/torch/pickle.h"
#include "checkpoint/torch/state_dict.h"

namespace nybble::testing {
namespace {

using namespace std::string_literals;

// The format before PyTorch 1.6, around one pickled object and a storage "k" of six bytes.
std::string legacy_file(const std::string& object) {
  return "\x80\x02\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19."s + "M\xE9\x03.}." + object +
         ".]U\x01k" + "a.\x06\0\0\0\0\0\0\0"s + "012345";
}

// {"w": a view of the storage}. `view` pushes its offset, shape and strides.
std::string state_dict(const std::string& view) {
  return "}U\x01wctorch._utils\n_rebuild_tensor_v2\n((U\x07storagectorch\nByteStorage\nU\x01kU\x03"
         "cpuK\x06NtQ" +
         view + "\x89}tRs";
}

Tensors parse(const std::string& bytes) {
  return torch::parse_state_dict(std::as_bytes(std::span(bytes)), "file.bin");
}

std::string elements_of(const std::string& view) {
  const std::string file = legacy_file(state_dict(view));
  const Tensor tensor = parse(file).at("w");
  return {reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size()};
}

const std::string kWhole = "K\0K\x02K\x03\x86K\x03K\x01\x86"s;

TEST(TorchFile, FollowsOffsetsAndStrides) {
  EXPECT_EQ(elements_of(kWhole), "012345");
  EXPECT_EQ(elements_of("K\0K\x03K\x02\x86K\x01K\x03\x86"s), "031425");
  EXPECT_EQ(elements_of("K\x04K\x02K\x02\x86K\0K\x01\x86"s), "4545");
  for (const std::string& view :
       {"K\x01K\x06\x85K\x01\x85"s, "K\0K\x02\x85J\xFF\xFF\xFF\xFF\x85"s,
        "K\0K\x05\x85\x8A\x08\0\0\0\0\0\0\0\x40\x85"s, "K\0K\x02\x85)"s}) {
    EXPECT_TRUE(refuses([&] { elements_of(view); }, ErrorKind::bad_file, {"file.bin"}));
  }
}

TEST(TorchFile, RefusesEveryTruncation) {
  const std::string whole = legacy_file(state_dict(kWhole));
  for (std::size_t size = 0; size < whole.size(); ++size) {
    EXPECT_TRUE(refuses([&] { parse(whole.substr(0, size)); }, ErrorKind::bad_file, {"cut short"}));
  }
}

TEST(TorchFile, GivesWholeTensorsOrAnErrorWhateverTheDamage) {
  std::mt19937 random(1);
  int refusals = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    std::string bytes = legacy_file(state_dict(kWhole));
    bytes[random() % bytes.size()] = static_cast<char>(trial % 2 != 0 ? random() : random() % 8);
    try {
      for (const auto& [name, tensor] : parse(bytes)) {
        ASSERT_EQ(tensor.bytes.size(), tensor.shape.at(0) * tensor.shape.at(1));
        if (tensor.backing.owner || tensor.bytes.empty()) continue;
        ASSERT_LE(&tensor.bytes.back(), &std::as_bytes(std::span(bytes)).back());
      }
    } catch (const Error&) {
      ++refusals;
    }
  }
  EXPECT_GT(refusals, 2000);
}

TEST(TorchFile, BoundsWhatAPickleCosts) {
  const std::string nested = "N" + std::string(200'000, '\x85');
  const std::string circular = "}q\0U\x05modelh\0s"s;
  for (const std::string& object : {nested, circular}) {
    const std::string file = legacy_file(state_dict(kWhole) + "0" + object);
    EXPECT_TRUE(refuses([&] { parse(file); }, ErrorKind::bad_file, {"no dictionary of tensors"}));
  }
  const std::string endless(2 * torch::kMaxPickleInstructions, '\x80');
  EXPECT_TRUE(
      refuses([&] { parse(legacy_file(endless)); }, ErrorKind::unsupported, {"instructions"}));
}

}  // namespace
}  // namespace nybble::testing
