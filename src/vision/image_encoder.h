#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "engine/engine.h"
#include "vision/image_cache.h"
#include "vision/image_prompt.h"
#include "vision/vision_plan.h"

namespace nybble {

// Runs a model's vision tower on a thread of its own, so that other requests go on meanwhile, and
// hands each request to the engine once its images are rows. Safe from several threads.
class ImageEncoder {
 public:
  // `engine` must outlive it. `files` are those that the tower is read from.
  ImageEncoder(VisionPlan plan, Engine& engine, const Limits& decoder, FileWatch files);

  const models::Tower& tower() const { return *plan_.tower; }

  // Quantizes and compiles the tower, unless that is done. The first image calls it.
  void load();

  // Loads the tower now and copies all its weights, for tensors that the caller only lends.
  void own_weights();

  // Like Engine::submit(), for a request and images that place_images() has prepared.
  Stream submit(Request request, std::vector<PlacedImage> images, Supplement supplement,
                std::shared_ptr<void> keep_alive);

  // The rows of one tile, on the caller's thread.
  std::shared_ptr<const KeyedRows> encode_now(const Image& tile);

 private:
  struct Job {
    Request request;
    std::vector<PlacedImage> images;
    std::shared_ptr<detail::Channel> channel;
    std::vector<std::optional<EncodedImage>> encoded;  // one for each image
    Supplement supplement;                             // without the images' rows
  };

  void run(const std::stop_token& stop);
  bool find_cached(Job& job);
  std::optional<EncodedImage> encode(const Job& job, std::size_t index);
  void start(Job& job);

  VisionPlan plan_;
  Engine& engine_;
  FileWatch files_;

  std::mutex tower_mutex_;  // guards the tower's weights and executors
  std::vector<std::unique_ptr<Executor>> executors_;

  std::mutex mutex_;  // guards the next two
  ImageCache cache_;
  std::deque<Job> jobs_;
  std::condition_variable_any posted_;
  std::jthread thread_;  // last, so that it ends first, after the tile that it is encoding
};

}  // namespace nybble
