#include <array>
#include <csetjmp>
#include <cstdio>
#include <vector>

// These need <cstdio> before them.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "base/error.h"
#include "media/codec.h"

namespace nybble::media {
namespace {

// Encoders write about ten. Each costs a pass over the whole picture, however few bytes it has.
constexpr int kMaxScans = 100;

class JpegReader {
 public:
  JpegReader(std::string_view bytes, std::string_view name) : name_(name) {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = give_up;
    errors_.emit_message = [](j_common_ptr jpeg, int level) {
      if (level < 0 && of(jpeg).loses_pixels(jpeg->err->msg_code)) give_up(jpeg);
    };
    progress_.progress_monitor = [](j_common_ptr jpeg) {
      if (of(jpeg).jpeg_.input_scan_number <= kMaxScans) return;
      jpeg->err->msg_code = JERR_BAD_SCAN_SCRIPT;
      jpeg->err->msg_parm.i[0] = kMaxScans;
      give_up(jpeg);
    };
    call([&] {
      jpeg_create_decompress(&jpeg_);
      jpeg_.progress = &progress_;
      jpeg_mem_src(&jpeg_, reinterpret_cast<const unsigned char*>(bytes.data()),
                   static_cast<unsigned long>(bytes.size()));
      jpeg_save_markers(&jpeg_, JPEG_APP0 + 1, 0xFFFF);
      jpeg_read_header(&jpeg_, TRUE);
    });
  }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;
  ~JpegReader() { jpeg_destroy_decompress(&jpeg_); }

  Header header() const {
    Header header{.size = checked_size(jpeg_.image_width, jpeg_.image_height, name_)};
    for (jpeg_saved_marker_ptr marker = jpeg_.marker_list; marker; marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (!data.starts_with("Exif")) continue;
      header.orientation = exif_orientation(data);
      break;
    }
    return header;
  }

  Bitmap decode() {
    Bitmap picture(header().size);
    const bool inked = jpeg_.out_color_space == JCS_CMYK;
    if (!inked) jpeg_.out_color_space = JCS_RGB;
    std::vector<std::uint8_t> inks(inked ? std::size_t{4} * jpeg_.image_width : 0);
    call([&] {
      jpeg_start_decompress(&jpeg_);
      for (int y = 0; y < picture.size().height; ++y) {
        JSAMPROW row = inked ? inks.data() : picture.row(y);
        jpeg_read_scanlines(&jpeg_, &row, 1);
        if (inked) inks_to_rgb(inks, picture.row(y));
      }
    });
    return picture;
  }

 private:
  static JpegReader& of(j_common_ptr jpeg) { return *static_cast<JpegReader*>(jpeg->client_data); }

  [[noreturn]] static void give_up(j_common_ptr jpeg) {
    std::longjmp(of(jpeg).escape_, 1);  // NOLINT(cert-err52-cpp): libjpeg's way to fail
  }

  // libjpeg only warns of these, and makes up the rest of the picture. A baseline file that lacks
  // nothing but its end marker is whole.
  bool loses_pixels(int warning) const {
    return warning == JWRN_HIT_MARKER || warning == JWRN_HUFF_BAD_CODE ||
           warning == JWRN_MUST_RESYNC ||
           (warning == JWRN_JPEG_EOF && (jpeg_.progressive_mode || jpeg_.arith_code ||
                                         jpeg_.comps_in_scan < jpeg_.num_components));
  }

  // Files hold 255 minus each ink, as Adobe's programs write them.
  static void inks_to_rgb(const std::vector<std::uint8_t>& inks, std::uint8_t* rgb) {
    for (std::size_t at = 0; at < inks.size(); at += 4) {
      for (std::size_t channel = 0; channel < 3; ++channel) {
        *rgb++ = static_cast<std::uint8_t>((inks[at + channel] * inks[at + 3] + 127) / 255);
      }
    }
  }

  // `work` may hold nothing that has a destructor.
  template <typename Work>
  void call(const Work& work) {
    if (setjmp(escape_) == 0) return work();  // NOLINT(cert-err52-cpp)
    std::array<char, JMSG_LENGTH_MAX> cause{};
    errors_.format_message(reinterpret_cast<j_common_ptr>(&jpeg_), cause.data());
    const bool endless = jpeg_.input_scan_number > kMaxScans;
    jpeg_destroy_decompress(&jpeg_);
    fail_as_damaged(name_, "JPEG",
                    endless ? fmt::format("it has over {} scans", kMaxScans) : cause.data());
  }

  std::string_view name_;
  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf escape_{};
};

}  // namespace

Header read_jpeg_header(std::string_view bytes, std::string_view name) {
  return JpegReader(bytes, name).header();
}

Bitmap decode_jpeg(std::string_view bytes, std::string_view name) {
  return JpegReader(bytes, name).decode();
}

}  // namespace nybble::media
