#include "quant/quantize.h"

#include <algorithm>
#include <limits>

#include "quant/quantize_panel.h"

namespace nybble {

#if defined(NYBBLE_X86)
PanelQuantizer avx2_panel_quantizer();
#endif

PanelQuantizer panel_quantizer([[maybe_unused]] Isa isa) {
#if defined(NYBBLE_X86)
  if (isa != Isa::portable) return avx2_panel_quantizer();
#endif
  return quantize_panel;
}

float largest_weight(Encoding encoding) {
  if (encoding == Encoding::bf16) return from_bfloat(0x7F7F);
  if (encoding == Encoding::fp16) return kMaxHalf;
  if (encoding.scale != ScaleType::f16) return std::numeric_limits<float>::max();
  return encoding.offset == OffsetType::added ? kMaxHalf
                                              : kMaxHalf * std::ranges::max(levels(encoding));
}

}  // namespace nybble
