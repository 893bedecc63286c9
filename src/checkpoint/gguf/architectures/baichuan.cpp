#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include "checkpoint/gguf/architectures/architectures.h"
#include "checkpoint/gguf/decoder.h"
#include "checkpoint/tensor_rows.h"

namespace nybble::gguf {
namespace {

// Scales each row to unit length through its scales, so that its codes stay as they are.
class UnitRows final : public RowSource {
 public:
  explicit UnitRows(SharedRows source)
      : RowSource(source->rows(), source->columns(), source->encoding()),
        source_(std::move(source)) {}

  void read_codes(int row, CodedRow& out) const override {
    source_->read_codes(row, out);
    std::vector<float> values(columns());
    decode_row(out, values);
    const double squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
    const auto factor = static_cast<float>(1 / std::max(std::sqrt(squares), 1e-12));
    for (std::vector<float>* factors : {&out.scales, &out.offsets}) {
      for (float& value : *factors) value = squares == 0 ? 0 : value * factor;
    }
  }

  void release(int first, int count) const override { source_->release(first, count); }

 private:
  SharedRows source_;
};

}  // namespace

void baichuan(Translation& model) {
  translate_as_llama(model);
  model.rename({{"blk.#.attn_q", "model.layers.#.self_attn.W_pack*.0"},
                {"blk.#.attn_k", "model.layers.#.self_attn.W_pack*.1"},
                {"blk.#.attn_v", "model.layers.#.self_attn.W_pack*.2"}});
  model.rename(kLlamaModules);

  // Baichuan 2 normalizes its head, which the converter does not. Left to the family, a quantized
  // head would become gigabytes of floats. Baichuan 1 never asks for this one.
  const auto head = model.tensors.find("lm_head.weight");
  if (head != model.tensors.end() && head->second.source->encoding().scale == ScaleType::f16) {
    Tensor& normalized = model.tensors["lm_head.weight.normalized"];
    normalized = tensor_of(std::make_shared<UnitRows>(head->second.source));
    normalized.optional = head->second.optional = true;
  }
}

}  // namespace nybble::gguf
