#include "vision/image_encoder.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "base/error.h"
#include "engine/channel.h"
#include "media/image_file.h"
#include "vision/image_state.h"

namespace nybble {
namespace {

const media::Digest& digest_of(const PlacedImage& placed) {
  return Image::State::of(placed.image).digest;
}

media::Bitmap pixels_of(const Image::State& image) {
  if (const auto* file = std::get_if<Image::State::File>(&image.content)) {
    return media::decode_image(file->bytes, file->name);
  }
  return media::from_rgb(image.size,
                         std::as_bytes(std::span(Image::State::bytes_of(image.content))));
}

}  // namespace

ImageEncoder::ImageEncoder(VisionPlan plan, Engine& engine, const Limits& decoder, FileWatch files)
    : plan_(std::move(plan)),
      engine_(engine),
      files_(std::move(files)),
      cache_(VisionPlan::cached_rows(decoder)),
      thread_([this](const std::stop_token& stop) { run(stop); }) {}

void ImageEncoder::load() {
  const std::scoped_lock lock(tower_mutex_);
  if (!executors_.empty()) return;
  files_.reading([&] { executors_ = plan_.compile(); });
}

void ImageEncoder::own_weights() {
  load();
  for (const Weight& weight : tower().weights()) {
    weight.pack(*plan_.devices.pool);
    weight.drop_source();
  }
}

Stream ImageEncoder::submit(Request request, std::vector<PlacedImage> images, Supplement supplement,
                            std::shared_ptr<void> keep_alive) {
  Job job{.channel = engine_.open(request, std::move(keep_alive)),
          .supplement = std::move(supplement)};
  Stream stream(job.channel);
  job.request = std::move(request);
  job.images = std::move(images);
  job.encoded.resize(job.images.size());
  if (find_cached(job)) {
    start(job);  // a later turn waits for nobody else's image
    return stream;
  }
  {
    const std::scoped_lock lock(mutex_);
    jobs_.push_back(std::move(job));
  }
  posted_.notify_one();
  return stream;
}

std::shared_ptr<const KeyedRows> ImageEncoder::encode_now(const Image& tile) {
  Job job{.images = {{.image = tile}}, .encoded = {std::nullopt}};
  return (find_cached(job) ? job.encoded.front() : encode(job, 0)).value().front();
}

void ImageEncoder::run(const std::stop_token& stop) {
  while (true) {
    std::unique_lock lock(mutex_);
    posted_.wait(lock, stop, [&] { return !jobs_.empty(); });
    if (stop.stop_requested()) return;  // a stream keeps the model alive, so no job has a reader
    Job job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    try {
      while (!job.channel->closed() && !find_cached(job)) {
        const auto missing = std::ranges::find_if(job.encoded, std::logical_not());
        *missing = encode(job, missing - job.encoded.begin());
        ++job.supplement.encoded_images;
      }
      if (!job.channel->closed()) start(job);
    } catch (const std::exception&) {
      job.channel->fail(current_error());
    }
  }
}

// True if all of the job's images are there now.
bool ImageEncoder::find_cached(Job& job) {
  const std::scoped_lock lock(mutex_);
  for (std::size_t index = 0; index < job.images.size(); ++index) {
    if (!job.encoded[index])
      job.encoded[index] = cache_.find(job.request.cache_scope, digest_of(job.images[index]));
  }
  return std::ranges::none_of(job.encoded, std::logical_not());
}

// Empty if the reader left before the last tile.
std::optional<EncodedImage> ImageEncoder::encode(const Job& job, std::size_t index) {
  const PlacedImage& placed = job.images[index];
  const Image::State& image = Image::State::of(placed.image);
  const auto* prepared = std::get_if<media::Planes>(&image.content);
  std::vector<media::Bitmap> tiles;
  if (prepared == nullptr)
    tiles = media::cut_tiles(pixels_of(image), placed.tiling, tower().filter);
  load();

  EncodedImage encoded;
  const auto add_tile = [&](const media::Planes& tile) {
    const int width = tower().stages.back().graph.output_width();
    std::vector<float> rows(static_cast<std::size_t>(tower().token_grid(tile.size).area()) * width);
    const std::scoped_lock lock(tower_mutex_);
    files_.reading([&] { tower().encode(tile, executors_, rows); });
    if (!std::ranges::all_of(rows, [](float x) { return std::isfinite(x); })) {
      fail(ErrorKind::device,
           "the vision tower gives values that are not finite on {}; check the pixels, or use the "
           "vision device cpu",
           plan_.devices.prefill->name());
    }
    encoded.push_back(std::make_shared<KeyedRows>(std::move(rows), width));
  };
  if (prepared != nullptr) add_tile(*prepared);
  for (const media::Bitmap& tile : tiles) {
    if (job.channel && job.channel->closed()) return std::nullopt;
    add_tile(media::normalize(tile, tower().normalization));
  }
  const std::scoped_lock lock(mutex_);
  cache_.add(job.request.cache_scope, image.digest, encoded);
  return encoded;
}

void ImageEncoder::start(Job& job) {
  Supplement& supplement = job.supplement;
  if (supplement.encoded_images > 0) supplement.image_seconds = job.channel->seconds();
  for (std::size_t index = 0; index < job.images.size(); ++index) {
    auto rows = job.encoded[index].value().begin();
    for (const auto& [first, grid] : job.images[index].tiles) {
      supplement.rows.push_back({.first = first,
                                 .count = static_cast<int>(grid.area()),
                                 .columns = tower().spatial ? grid.width : 0,
                                 .rows = *rows++});
    }
  }
  engine_.start(std::move(job.request), job.channel, std::move(supplement));
}

}  // namespace nybble
