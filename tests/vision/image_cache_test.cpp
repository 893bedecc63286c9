#include "vision/image_cache.h"

#include <gtest/gtest.h>

namespace nybble {
namespace {

TEST(ImageCache, KeepsToItsRowsAndDropsTheLongestUnused) {
  const auto image = [](std::size_t rows) {
    return EncodedImage{std::make_shared<KeyedRows>(std::vector<float>(rows), 1)};
  };
  ImageCache cache(10);
  cache.add("", {1}, image(4));
  cache.add("", {2}, image(4));
  EXPECT_TRUE(cache.find("", {1}));
  cache.add("", {3}, image(4));
  EXPECT_TRUE(cache.find("", {1}));
  EXPECT_FALSE(cache.find("", {2}));
  EXPECT_TRUE(cache.find("", {3}));
}

}  // namespace
}  // namespace nybble
