#include "graph/ops.h"

#include "base/overloaded.h"

namespace nybble {

std::string_view op_name(const Op& op) {
  return std::visit(
      Overloaded{
          [](const Input&) { return "Input"; },
          [](const MutualAttention&) { return "MutualAttention"; },
          [](const Embed&) { return "Embed"; }, [](const Linear&) { return "Linear"; },
          [](const Norm&) { return "Norm"; }, [](const Rotate&) { return "Rotate"; },
          [](const Attention&) { return "Attention"; }, [](const Activate&) { return "Activate"; },
          [](const Gate&) { return "Gate"; }, [](const Add&) { return "Add"; },
          [](const Scale&) { return "Scale"; }, [](const SoftCap&) { return "SoftCap"; },
          [](const Experts&) { return "Experts"; }, [](const Convolve&) { return "Convolve"; },
          [](const DeltaRule&) { return "DeltaRule"; }, [](const PickRows&) { return "PickRows"; }},
      op);
}

void embed_row(const Embed& op, const PackedMatrix& table, int index, std::span<float> out) {
  if (op.table.on_disk()) {
    op.table.read_source_row(index, out);
    op.table.source()->release(index, 1);
  } else {
    decode_row(table, index, out);
  }
  if (op.scale == 1) return;
  for (float& value : out) value *= op.scale;
}

}  // namespace nybble
