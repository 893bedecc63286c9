#include <webp/demux.h>

#include <memory>

#include "media/codec.h"

namespace nybble::media {
namespace {

WebPData data_of(std::string_view bytes) {
  return {.bytes = reinterpret_cast<const std::uint8_t*>(bytes.data()), .size = bytes.size()};
}

}  // namespace

Header read_webp_header(std::string_view bytes, std::string_view name) {
  const WebPData data = data_of(bytes);
  const std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> file(WebPDemux(&data),
                                                                      WebPDemuxDelete);
  if (!file) fail_as_damaged(name, "WebP", "it is damaged or ends early");
  Header header{.size = checked_size(WebPDemuxGetI(file.get(), WEBP_FF_CANVAS_WIDTH),
                                     WebPDemuxGetI(file.get(), WEBP_FF_CANVAS_HEIGHT), name)};
  if (WebPChunkIterator exif; WebPDemuxGetChunk(file.get(), "EXIF", 1, &exif) != 0) {
    header.orientation =
        exif_orientation({reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size});
    WebPDemuxReleaseChunkIterator(&exif);
  }
  return header;
}

// A still picture is an animation of one frame.
Bitmap decode_webp(std::string_view bytes, std::string_view name) {
  const WebPData data = data_of(bytes);
  const std::unique_ptr<WebPAnimDecoder, decltype(&WebPAnimDecoderDelete)> decoder(
      WebPAnimDecoderNew(&data, nullptr), WebPAnimDecoderDelete);
  std::uint8_t* rgba = nullptr;
  int milliseconds = 0;
  if (!decoder || WebPAnimDecoderGetNext(decoder.get(), &rgba, &milliseconds) == 0) {
    fail_as_damaged(name, "WebP", "its pixels are damaged");
  }
  return over_white(read_webp_header(bytes, name).size, rgba);
}

}  // namespace nybble::media
