#include "load/model_state.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace nybble {

ImageEncoder& Model::State::image_encoder() const {
  if (vision) return *vision;
  fail(ErrorKind::invalid_argument,
       "this {} model reads only text, so it cannot take an image; use a vision model, such as "
       "HuggingFaceTB/SmolVLM-256M-Instruct, or give a GGUF model its mmproj",
       info.family);
}

Stream Model::State::submit(Request request, Supplement supplement,
                            std::shared_ptr<void> keep_alive) const {
  if (!request.images.empty() || std::ranges::count(request.prompt, kImageToken) > 0) {
    ImageEncoder& encoder = image_encoder();
    std::vector<PlacedImage> images = place_images(request, encoder.tower(), tokenizer, info);
    return encoder.submit(std::move(request), std::move(images), std::move(supplement),
                          std::move(keep_alive));
  }
  return engine->submit(std::move(request), std::move(keep_alive), std::move(supplement));
}

}  // namespace nybble
