#include "quant/coded_row.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/half.h"
#include "base/unaligned.h"
#include "quant/input_transform.h"
#include "quant/planes.h"
#include "quant/span_header.h"

namespace nybble {
namespace {

// In these, `lane` is a row's first 32 bits in a block.
template <int kBits>
void write_codes(const std::uint8_t* codes, std::byte* lane) {
  constexpr Plane kLow = low_plane(kBits);
  constexpr Plane kHigh = high_plane(kBits);
  std::array<std::uint32_t, kBits> words{};
  for (int step = 0; step < kBlockSteps; ++step, codes += 4) {
    const auto four = load_unaligned<std::uint32_t>(codes) ^ (kBits == 8 ? kSignBits : 0);
    words[word_of(kLow, step)] |= (four & mask_of(kLow)) << shift_of(kLow, step);
    if constexpr (kHigh.bits != 0) {
      words[word_of(kHigh, step)] |= (four >> kLow.bits & mask_of(kHigh)) << shift_of(kHigh, step);
    }
  }
  for (int word = 0; word < kBits; ++word) store_unaligned(lane + word * kWordBytes, words[word]);
}

template <int kBits>
void read_codes(const std::byte* lane, std::uint8_t* codes) {
  constexpr Plane kLow = low_plane(kBits);
  constexpr Plane kHigh = high_plane(kBits);
  for (int step = 0; step < kBlockSteps; ++step, codes += 4) {
    const auto bits_in = [&](Plane plane) {
      const auto word = load_unaligned<std::uint32_t>(lane + word_of(plane, step) * kWordBytes);
      return word >> shift_of(plane, step) & mask_of(plane);
    };
    std::uint32_t four = bits_in(kLow) ^ (kBits == 8 ? kSignBits : 0);
    if constexpr (kHigh.bits != 0) four |= bits_in(kHigh) << kLow.bits;
    store_unaligned(codes, four);
  }
}

// 8-bit floats lie as wider ones do, column by column.
void write_float_codes(const std::uint8_t* codes, std::byte* lane) {
  for (std::size_t k = 0; k < kBlockColumns; ++k) lane[k * kPanelRows] = std::byte{codes[k]};
}

void read_float_codes(const std::byte* lane, std::uint8_t* codes) {
  for (std::size_t k = 0; k < kBlockColumns; ++k) {
    codes[k] = std::to_integer<std::uint8_t>(lane[k * kPanelRows]);
  }
}

// The place of one row in a matrix, and the means to reach its codes.
struct RowPlace {
  RowPlace(Encoding row_encoding, int columns, int row)
      : encoding(row_encoding),
        layout(panel_layout(row_encoding, columns)),
        r(row % kPanelRows),
        panel(row / kPanelRows * layout.panel_bytes),
        lane(is_integer(row_encoding) ? 4 * r : r) {
    if (!is_integer(encoding)) return;
    const int bits = code_bits(encoding.codes);
    use<2>(bits), use<3>(bits), use<4>(bits), use<5>(bits), use<6>(bits), use<8>(bits);
  }

  template <int kBits>
  void use(int bits) {
    if (bits != kBits) return;
    write = write_codes<kBits>;
    read = read_codes<kBits>;
  }

  // Calls on_span(span, header's offset), then on_block(first column, lane's offset) for its
  // blocks.
  template <typename OnSpan, typename OnBlock>
  void walk(const OnSpan& on_span, const OnBlock& on_block) const {
    std::size_t at = panel;
    for (int span = 0, block = 0; span < layout.spans; ++span) {
      on_span(span, at);
      at += layout.header_bytes;
      for (const int end = std::min(layout.blocks, block + layout.span_blocks); block < end;
           ++block) {
        on_block(block * kBlockColumns, at + lane);
        at += layout.block_bytes;
      }
    }
  }

  Encoding encoding;
  PanelLayout layout;
  std::size_t r;
  std::size_t panel;
  std::size_t lane;
  void (*write)(const std::uint8_t*, std::byte*) = write_float_codes;
  void (*read)(const std::byte*, std::uint8_t*) = read_float_codes;
};

void take_header(const CodedRow& coded, const RowPlace& place, std::size_t span,
                 SpanHeader& header) {
  header.scale = coded.scales[span];
  if (!coded.offsets.empty()) header.offset = coded.offsets[span];
  const std::size_t groups = place.layout.span_groups;
  if (!coded.sub_scales.empty()) {
    std::copy_n(&coded.sub_scales[span * groups], groups, header.subs);
  }
  if (!coded.sub_offsets.empty()) {
    std::copy_n(&coded.sub_offsets[span * groups], groups, &header.subs[groups]);
  }
}

// The block that starts at `column`, as far as `out` goes.
void decode_block(const RowPlace& place, const SpanHeader& header, const float* level,
                  const std::uint8_t* codes, int column, std::span<float> out) {
  const Encoding& encoding = place.encoding;
  const int run = encoding.sub_bits != 0 ? encoding.group : kBlockColumns;
  const int end = std::min(column + kBlockColumns, static_cast<int>(out.size()));
  for (int first = column; first < end; first += run, codes += run) {
    float scale = header.scale;
    float offset = header.offset;
    if (encoding.sub_bits != 0) {
      const int group = first % kTwoLevelColumns / run;
      scale *= static_cast<float>(header.subs[group]);
      if (encoding.offset == OffsetType::added) {
        offset *= static_cast<float>(header.subs[place.layout.span_groups + group]);
      }
    }
    float* values = &out[first];
    const int count = std::min(run, end - first);
    if (encoding.offset == OffsetType::added) {
      for (int k = 0; k < count; ++k) values[k] = scale * level[codes[k]] + offset;
    } else {
      for (int k = 0; k < count; ++k) values[k] = scale * (level[codes[k]] - offset);
    }
  }
}

template <typename Element, typename Widen>
void decode_floats(const PackedMatrix& matrix, const RowPlace& place, std::span<float> out,
                   Widen widen) {
  const std::byte* element = matrix.data + place.panel + place.r * sizeof(Element);
  for (int k = 0; k < matrix.columns; ++k) {
    out[k] = widen(load_unaligned<Element>(element + sizeof(Element) * kPanelRows * k));
  }
}

}  // namespace

CodedRow::CodedRow(Encoding row_encoding, int row_columns)
    : encoding(row_encoding), columns(row_columns) {
  const PanelLayout layout = panel_layout(encoding, columns);
  const std::size_t spans = layout.spans;
  const bool has_offsets = encoding.offset != OffsetType::none;
  codes.resize(std::size_t{kBlockColumns} * layout.blocks);
  scales.resize(spans);
  offsets.resize(has_offsets ? spans : 0);
  sub_scales.resize(encoding.sub_bits != 0 ? spans * layout.span_groups : 0);
  sub_offsets.resize(has_offsets ? sub_scales.size() : 0);
}

bool pack_row(const CodedRow& coded, int row, std::byte* data) {
  const RowPlace place(coded.encoding, coded.columns, row);
  bool finite = true;
  SpanHeader header;
  place.walk(
      [&](int span, std::size_t at) {
        take_header(coded, place, span, header);
        finite = finite && std::isfinite(header.scale) && std::isfinite(header.offset);
        write_header(place.encoding, place.layout, header, place.r, data + at);
      },
      [&](int column, std::size_t at) { place.write(&coded.codes[column], data + at); });
  if (is_integer(coded.encoding)) return finite;
  const std::uint8_t not_finite = coded.encoding.codes == Codes::e4m3 ? 0x7F : 0x7C;
  std::uint8_t largest = 0;
  for (const std::uint8_t code : std::span(coded.codes).first(coded.columns)) {
    largest = std::max<std::uint8_t>(largest, code & 0x7F);
  }
  return finite && largest < not_finite;
}

void unpack_row(const PackedMatrix& matrix, int row, CodedRow& out) {
  const RowPlace place(matrix.encoding, matrix.columns, row);
  const std::size_t groups = place.layout.span_groups;
  SpanHeader header;
  place.walk(
      [&](std::size_t span, std::size_t at) {
        read_header(place.encoding, place.layout, matrix.data + at, place.r, header);
        out.scales[span] = header.scale;
        if (!out.offsets.empty()) out.offsets[span] = header.offset;
        if (!out.sub_scales.empty()) {
          std::copy_n(header.subs, groups, &out.sub_scales[span * groups]);
        }
        if (!out.sub_offsets.empty()) {
          std::copy_n(&header.subs[groups], groups, &out.sub_offsets[span * groups]);
        }
      },
      [&](int column, std::size_t at) { place.read(matrix.data + at, &out.codes[column]); });
}

void decode_row(const CodedRow& coded, std::span<float> out) {
  const RowPlace place(coded.encoding, coded.columns, 0);
  const float* level = levels(coded.encoding).data();
  SpanHeader header;
  place.walk([&](int span, std::size_t) { take_header(coded, place, span, header); },
             [&](int column, std::size_t) {
               decode_block(place, header, level, &coded.codes[column], column,
                            out.first(coded.columns));
             });
}

void decode_row(const PackedMatrix& matrix, int row, std::span<float> out) {
  const RowPlace place(matrix.encoding, matrix.columns, row);
  if (matrix.encoding == Encoding::f32) {
    decode_floats<float>(matrix, place, out, [](float x) { return x; });
  } else if (matrix.encoding == Encoding::fp16) {
    decode_floats<std::uint16_t>(matrix, place, out, [](auto x) { return from_half(x); });
  } else if (matrix.encoding == Encoding::bf16) {
    decode_floats<std::uint16_t>(matrix, place, out, [](auto x) { return from_bfloat(x); });
  } else {
    const float* level = levels(matrix.encoding).data();
    SpanHeader header;
    place.walk(
        [&](int, std::size_t at) {
          read_header(place.encoding, place.layout, matrix.data + at, place.r, header);
        },
        [&](int column, std::size_t at) {
          std::array<std::uint8_t, kBlockColumns> codes;
          place.read(matrix.data + at, codes.data());
          decode_block(place, header, level, codes.data(), column, out.first(matrix.columns));
        });
    if (matrix.transform) matrix.transform->decode_row(out.first(matrix.columns));
  }
}

}  // namespace nybble
