// A made-up device gets one line in the registry, and no other code knows of it.

#include <gmock/gmock.h>

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "checkpoint/tiny_model.h"
#include "devices/fake_device.h"
#include "devices/registry.h"
#include "engine/rig.h"
#include "nybble/placement.h"

namespace nybble::testing {
namespace {

using ::testing::HasSubstr;

class AddedDevice : public ::testing::Test {
 public:
  void SetUp() override {
    // Whatever accelerators this machine has stay out of the test.
    std::erase_if(registered_devices(), [](auto* each) { return each->capabilities().automatic; });
    registered_devices().push_back(device.get());
    setenv("XDG_CACHE_HOME", (folder / "cache").c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
  }

  void TearDown() override {
    unsetenv("XDG_CACHE_HOME");  // NOLINT(concurrency-mt-unsafe)
    registered_devices() = real_devices;
  }

  static LoadOptions on(const std::string& name) {
    return {.low_bit = "sym_int8", .device = name, .threads = 1, .max_memory = kHostBytes};
  }

  static Reply ask(const Model& model) {
    return read_reply(
        model.submit({.prompt = {1, 2, 3}, .max_tokens = 4, .sampling = {.temperature = 0}}));
  }

  // Measures both devices, then makes the record say that the CPU is far slower.
  void make_fastest() const {
    const fs::path record = check_placement(model, on("auto")).record;
    nlohmann::json json = nlohmann::json::parse(read_file(record));
    json["cpu"]["row_seconds"] = json["cpu"]["decode_seconds"] = 100;
    write_file(record, json.dump());
  }

  static constexpr std::size_t kHostBytes = 1'000'000'000;
  DeviceList real_devices = registered_devices();
  std::shared_ptr<FakeDevice> device = std::make_shared<FakeDevice>("abacus");
  TemporaryFolder folder;
  std::string model = tiny_llama().write(folder / "model");
};

TEST_F(AddedDevice, CanBeNamed) {
  const Reply reply = ask(Model::load(model, on("abacus")));
  EXPECT_EQ(reply.summary.decode_device, "abacus");
  EXPECT_EQ(reply.tokens, ask(Model::load(model, on("cpu"))).tokens);
  EXPECT_EQ(devices().back().description, "a made-up device");
  EXPECT_TRUE(refuses([&] { Model::load(model, on("abakus")); }, ErrorKind::invalid_argument,
                      {"cpu or abacus"}));
}

TEST_F(AddedDevice, IsRefusedWhatItCannotDo) {
  LoadOptions options = on("abacus");
  options.kv_cache = "int8";
  EXPECT_TRUE(refuses([&] { Model::load(model, options); }, ErrorKind::invalid_argument,
                      {"int8 cannot be used on abacus"}));

  device->refusal = "it has no beads for Attention";
  EXPECT_TRUE(
      refuses([&] { Model::load(model, on("abacus")); }, ErrorKind::unsupported, {"no beads"}));
  EXPECT_EQ(Model::load(model, on("auto")).info().device_reason, device->refusal);
}

TEST_F(AddedDevice, GetsTheLogitCheck) {
  make_fastest();
  device->fault = Fault::garbage_in_decode;
  EXPECT_TRUE(refuses([&] { Model::load(model, on("abacus")); }, ErrorKind::device,
                      {"abacus computes this model wrongly"}));
  const Placement placed = settle_placement(Model::load(model, on("auto")));
  EXPECT_EQ(placed.decode_device, "cpu");
  EXPECT_THAT(placed.reason, HasSubstr("abacus computes this model wrongly"));
}

TEST_F(AddedDevice, HasItsOwnMemoryBudget) {
  device->bytes = 2 * kHostBytes;
  EXPECT_TRUE(refuses([&] { Model::load(model, on("abacus")); }, ErrorKind::out_of_memory,
                      {"max_memory is 1000 MB"}));

  device->status.own_memory = MemoryDomain{"beads", 2 * kHostBytes};
  EXPECT_LT(Model::load(model, on("abacus")).info().weight_bytes, kHostBytes);

  device->status.own_memory = MemoryDomain{"beads", kHostBytes / 2};
  device->compiles = 0;
  EXPECT_TRUE(refuses([&] { Model::load(model, on("abacus")); }, ErrorKind::out_of_memory,
                      {"2000 MB of the memory of abacus", "500 MB are free"}));
  EXPECT_EQ(device->compiles, 0);
}

TEST_F(AddedDevice, HasAPlaceInAutoWhileItsMemoryAllows) {
  EXPECT_THAT(Model::inspect(model, on("auto")).device_reason, HasSubstr("timed on the abacus"));
  device->bytes = 2 * kHostBytes;
  device->status.own_memory = MemoryDomain{"beads", 2 * kHostBytes};
  make_fastest();
  {
    const Model loaded = Model::load(model, on("auto"));
    EXPECT_EQ(loaded.info().decode_device, "abacus");
    EXPECT_EQ(settle_placement(loaded).decode_device, "abacus");
    EXPECT_EQ(ask(loaded).summary.decode_device, "abacus");
  }

  device->status.own_memory = MemoryDomain{"beads", kHostBytes / 2};
  const Placement placed = settle_placement(Model::load(model, on("auto")));
  EXPECT_EQ(placed.decode_device, "cpu");
  EXPECT_THAT(placed.reason, HasSubstr("abacus is left out (the model needs 2000 MB"));
}

}  // namespace
}  // namespace nybble::testing
