#include "media/tiling.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

namespace nybble::media {
namespace {

// Sides from 1 to about 16,000, evenly on a logarithmic scale.
Size random_size(std::mt19937& random) {
  const auto side = [&] { return static_cast<int>(std::exp2((random() % 1400) / 100.0)); };
  return {side(), side()};
}

void expect_within(const Tiling& tiling) {
  ASSERT_FALSE(tiling.tiles.empty());
  for (const auto& [resized, box] : tiling.tiles) {
    EXPECT_GT(box.size.area(), 0);
    EXPECT_GE(std::min(box.left, box.top), 0);
    EXPECT_LE(box.left + box.size.width, resized.width);
    EXPECT_LE(box.top + box.size.height, resized.height);
  }
}

TEST(Tiling, TilesOfAnyPictureLieWithinItAndKeepToTheLimits) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    const Size size = random_size(random);
    SCOPED_TRACE(std::to_string(size.width) + " x " + std::to_string(size.height));
    expect_within(centre_tile(size, 336, 336));

    const Tiling squares = square_slices(size, 2048, 512, true);
    expect_within(squares);
    EXPECT_LE(squares.tiles.size(), 17U);

    const Tiling shaped = shaped_slices(size, 448, 14, 9);
    expect_within(shaped);
    EXPECT_LE(shaped.tiles.size(), 10U);
    EXPECT_EQ(shaped.tiles.size(), 1U + shaped.grid.area());

    const std::int64_t most = std::int64_t{28} * 28 * (1 + random() % 300);
    const Tiling largest = largest_tile(size, 28, most);
    expect_within(largest);
    EXPECT_LE(largest.tiles[0].box.size.area(), most);
  }
}

TEST(Tiling, ABoxOfAResizedPictureEqualsThatPartOfTheWhole) {
  std::mt19937 random(2);
  const auto below = [&](int count) { return static_cast<int>(random() % count); };
  for (int trial = 0; trial < 100; ++trial) {
    Bitmap picture({1 + below(40), 1 + below(trial % 10 == 0 ? 400 : 40)});
    std::generate_n(picture.row(0), 3 * picture.size().area(), [&] { return below(256); });
    const Size size{1 + below(40), 1 + below(40)};
    Box box{below(size.width), below(size.height)};
    box.size = {1 + below(size.width - box.left), 1 + below(size.height - box.top)};
    const auto filter = static_cast<Filter>(1 + below(3));
    const Bitmap whole = resize(picture, size, filter, {.size = size});
    const Bitmap part = resize(picture, size, filter, box);
    for (int y = 0; y < box.size.height; ++y) {
      ASSERT_TRUE(std::equal(part.row(y), part.row(y) + part.row_bytes(),
                             whole.row(box.top + y) + std::ptrdiff_t{3} * box.left));
    }
  }
}

}  // namespace
}  // namespace nybble::media
