#include "vision/image_prompt.h"

#include <algorithm>
#include <optional>
#include <span>
#include <utility>

#include "base/error.h"
#include "vision/image_state.h"

namespace nybble {
namespace {

using Tokens = std::vector<TokenId>;

// The prompt with exactly one kImageToken for each image.
Tokens marked_prompt(Tokens prompt, std::ptrdiff_t images, std::optional<TokenId> placeholder,
                     const text::Tokenizer* tokenizer) {
  if (placeholder && std::ranges::count(prompt, kImageToken) == 0) {
    std::ranges::replace(prompt, *placeholder, kImageToken);
  }
  const std::ptrdiff_t marks = std::ranges::count(prompt, kImageToken);
  if (marks == 0) {
    const bool begins =
        tokenizer != nullptr && !prompt.empty() && prompt.front() == tokenizer->named_tokens().bos;
    prompt.insert(prompt.begin() + (begins ? 1 : 0), images, kImageToken);
  } else if (marks != images) {
    fail(ErrorKind::invalid_argument,
         "the prompt marks places for {} images, but the request has {}; give one mark for each",
         marks, images);
  }
  return prompt;
}

// Fills in the tiling, and gives the tokens before each tile and after the last.
std::vector<Tokens> frame_image(PlacedImage& placed, int index, const models::Tower& tower,
                                const OptionalTokenizer& tokenizer) {
  const Image::State& image = Image::State::of(placed.image);
  if (std::holds_alternative<media::Planes>(image.content)) {
    placed.tiling.tiles = {{.box = {.size = image.size}}};
    return std::vector<Tokens>(2);
  }
  placed.tiling = tower.tiling(image.size);
  std::vector<Tokens> markers;
  for (const std::string& text : tower.markers(placed.tiling, index)) {
    if (const Error& why = tokenizer.absence; !tokenizer.state) {
      fail(why.kind(), "this model's images need its tokenizer: {}", why.what());
    }
    markers.push_back(tokenizer.state->vocabulary.encode(text, /*add_special=*/false));
  }
  markers.resize(placed.tiling.tiles.size() + 1);
  return markers;
}

bool lies_between(std::span<const TokenId> before, std::span<const TokenId> after,
                  const Tokens& opening, const Tokens& closing) {
  return before.size() >= opening.size() && after.size() >= closing.size() &&
         std::ranges::equal(before.last(opening.size()), opening) &&
         std::ranges::equal(after.first(closing.size()), closing);
}

}  // namespace

std::vector<PlacedImage> place_images(Request& request, const models::Tower& tower,
                                      const OptionalTokenizer& tokenizer, const ModelInfo& info) {
  const std::vector<Image> images = std::exchange(request.images, {});
  const text::Tokenizer* vocabulary = tokenizer.vocabulary();
  std::optional<TokenId> placeholder = tower.placeholder_id;
  if (!placeholder && vocabulary != nullptr) placeholder = vocabulary->find(tower.placeholder);
  const Tokens marked =
      marked_prompt(std::exchange(request.prompt, {}), std::ssize(images), placeholder, vocabulary);
  // Only a repetition penalty sees the ids that lie under an image's rows.
  const TokenId filler =
      placeholder && *placeholder >= 0 && *placeholder < info.vocabulary ? *placeholder : 0;

  Tokens& prompt = request.prompt;
  std::vector<PlacedImage> placed;
  for (std::size_t at = 0; at < marked.size(); ++at) {
    if (marked[at] != kImageToken) {
      prompt.push_back(marked[at]);
      continue;
    }
    const int index = static_cast<int>(placed.size());
    PlacedImage& image = placed.emplace_back(PlacedImage{.image = images[index]});
    std::vector<Tokens> markers = frame_image(image, index, tower, tokenizer);
    // Some chat templates write the outer markers themselves.
    if (lies_between(prompt, std::span(marked).subspan(at + 1), markers.front(), markers.back())) {
      markers.front().clear();
      markers.back().clear();
    }
    for (const media::Cut& cut : image.tiling.tiles) {
      const Tokens& marker = markers[image.tiles.size()];
      prompt.insert(prompt.end(), marker.begin(), marker.end());
      const media::Size grid = tower.token_grid(cut.box.size);
      image.tiles.push_back({static_cast<int>(prompt.size()), grid});
      prompt.insert(prompt.end(), grid.area(), filler);
    }
    prompt.insert(prompt.end(), markers.back().begin(), markers.back().end());
    if (std::ssize(prompt) > info.context) {
      fail(
          ErrorKind::invalid_argument,
          "the prompt has {} tokens up to the end of image {}, but the context holds {}; raise the "
          "context, or lower image_tokens",
          prompt.size(), index + 1, info.context);
    }
  }
  return placed;
}

}  // namespace nybble
