#include "checkpoint/quantized/zero_point_rows.h"

#include <algorithm>
#include <cstddef>
#include <memory>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "base/checked.h"
#include "base/unaligned.h"
#include "checkpoint/quantized/modules.h"
#include "checkpoint/quantized/word_columns.h"
#include "checkpoint/tensor_rows.h"
#include "quant/input_transform.h"

namespace nybble::quantized {
namespace {

constexpr int kWordBits = 32;

std::size_t words_for(int count, int bits) { return divide_up(count, kWordBits / bits); }

// The checked tensors of one matrix.
class Module {
 public:
  Module(const ZeroPointTensors& tensors, ZeroPointFormat format, const std::string& what);

  int rows() const { return scales_.rows; }
  int columns() const { return static_cast<int>(groups_.size()); }
  int bits() const { return format_.bits; }
  FloatType scale_type() const { return scales_.type; }
  const std::vector<int>& groups() const { return groups_; }

  void read_codes(int row, std::uint8_t* out) const;

  // One for each group.
  std::vector<float> scales(int row) const {
    std::vector<float> values(scales_.columns);
    decode_row(scales_, row, values);
    return values;
  }

  int zero(int row, int group) const {
    return static_cast<int>(
        zero_word(group * zeros_.shape.back() + row / per_word()) >> shift(row) & mask());
  }

  bool is_symmetric() const;

  // An output has a part in every page, so the pages go with the last one.
  void release_after(int end_row) const {
    if (end_row != rows()) return;
    for (const Tensor* tensor : {&codes_.tensor(), &zeros_, &scale_tensor_}) release(*tensor);
  }

 private:
  int per_word() const { return kWordBits / format_.bits; }
  std::uint32_t mask() const { return (1U << format_.bits) - 1; }
  std::uint32_t ones() const { return ~0U / mask(); }  // a 1 in each field

  // Of an output's field, in a word that holds several outputs.
  int shift(int row) const {
    const int index = row % per_word();
    return format_.bits * (format_.packing == Packing::awq ? index / 2 + index % 2 * 4 : index);
  }

  std::uint32_t zero_word(std::size_t index) const;
  void read_groups(const std::optional<Tensor>& listed, int columns, const std::string& what);

  ZeroPointFormat format_;
  WordColumns codes_;
  Tensor zeros_;
  Tensor scale_tensor_;
  DenseMatrix scales_;       // [outputs, groups]
  std::vector<int> groups_;  // of each input
};

Module::Module(const ZeroPointTensors& tensors, ZeroPointFormat format, const std::string& what)
    : format_(format), codes_(tensors.codes), zeros_(tensors.zeros), scale_tensor_(tensors.scales) {
  for (const Tensor* tensor : {&tensors.codes, &tensors.zeros, &tensors.scales}) {
    if (tensor->shape.size() == 2) continue;
    fail(ErrorKind::bad_file,
         "{} has a tensor of shape {} where its quantization calls for a matrix", what,
         describe_shape(tensor->shape));
  }
  const int groups = matrix_side(tensors.scales.shape.front(), what);
  const int outputs = matrix_side(tensors.scales.shape.back(), what);
  scales_ = transposed(dense_matrix(tensors.scales, groups, outputs, what + ".scales"));

  const bool gptq = format.packing == Packing::gptq;
  // GPTQModel can give a module another width than the rest.
  if (const int other = bits() == 4 ? 8 : 4; gptq &&
                                             zeros_.shape.back() != words_for(outputs, bits()) &&
                                             zeros_.shape.back() == words_for(outputs, other)) {
    format_.bits = other;
  }
  require_form(zeros_, "I32", {tensors.scales.shape.front(), words_for(outputs, bits())},
               what + ".qzeros");
  const std::size_t height = matrix_side(tensors.codes.shape.front(), what);
  const int inputs = matrix_side(tensors.groups ? element_count(tensors.groups->shape, what)
                                                : height * (gptq ? per_word() : 1),
                                 what);
  require_form(
      tensors.codes, "I32",
      {gptq ? words_for(inputs, bits()) : inputs, gptq ? outputs : words_for(outputs, bits())},
      what + ".qweight");
  read_groups(tensors.groups, inputs, what);
}

void Module::read_groups(const std::optional<Tensor>& listed, int columns,
                         const std::string& what) {
  groups_.resize(columns);
  if (!listed) {
    const int size = format_.group_size < 0 ? columns : format_.group_size;
    if (divide_up(columns, size) != scales_.columns) {
      fail(ErrorKind::bad_file,
           "{} has {} groups in {} inputs, but the settings give a group_size of {}; check that "
           "they belong to these weights",
           what, scales_.columns, columns, format_.group_size);
    }
    for (int column = 0; column < columns; ++column) groups_[column] = column / size;
    return;
  }
  const bool wide = listed->type == "I64";
  require_form(*listed, wide ? "I64" : "I32", {groups_.size()}, what + ".g_idx");
  for (std::size_t column = 0; column < groups_.size(); ++column) {
    const std::byte* all = listed->bytes.data();
    const std::int64_t group = wide ? load_unaligned<std::int64_t>(all + 8 * column)
                                    : load_unaligned<std::int32_t>(all + 4 * column);
    if (group < 0 || group >= scales_.columns) {
      fail(ErrorKind::bad_file, "{}.g_idx names group {} of {}; the weights are damaged", what,
           group, scales_.columns);
    }
    groups_[column] = static_cast<int>(group);
  }
  release(*listed);
}

std::uint32_t Module::zero_word(std::size_t index) const {
  const auto word = load_unaligned<std::uint32_t>(zeros_.bytes.data() + 4 * index);
  if (format_.zeros == StoredZeros::plain) return word;
  if (format_.zeros == StoredZeros::less_one_by_word) return word + ones();
  // Without its top bit no field carries, and adding that bit back is an exclusive or.
  const std::uint32_t tops = ones() << (bits() - 1);
  return ((word & ~tops) + ones()) ^ (word & tops);
}

bool Module::is_symmetric() const {
  const std::uint32_t middles = ones() << (bits() - 1);
  bool symmetric = true;
  for (std::size_t index = 0; symmetric && index < zeros_.bytes.size() / 4; ++index) {
    symmetric = zero_word(index) == middles;
  }
  release(zeros_);
  return symmetric;
}

void Module::read_codes(int row, std::uint8_t* out) const {
  const std::size_t count = groups_.size();
  if (format_.packing == Packing::awq) {
    const std::uint32_t* words = codes_.column(row / per_word()).data();
    const int from = shift(row);
    for (std::size_t k = 0; k < count; ++k) out[k] = words[k] >> from & 15;
    return;
  }
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(codes_.column(row).data());
  if (bits() == 8) {
    std::copy_n(bytes, count, out);
    return;
  }
  for (std::size_t pair = 0; pair < count / 2; ++pair) {
    out[2 * pair] = bytes[pair] & 15;
    out[2 * pair + 1] = bytes[pair] >> 4;
  }
  if (count % 2 != 0) out[count - 1] = bytes[count / 2] & 15;
}

class CodedRows final : public RowSource {
 public:
  // `span_groups` has the file's group for each span of the encoding.
  CodedRows(Module module, Encoding encoding, SharedTransform order, std::vector<int> span_groups)
      : RowSource(module.rows(), module.columns(), encoding, std::move(order)),
        module_(std::move(module)),
        span_groups_(std::move(span_groups)) {}

  void read_codes(int row, CodedRow& out) const override {
    if (transform()) {
      std::vector<std::uint8_t> stored(columns());
      module_.read_codes(row, stored.data());
      std::ranges::transform(transform()->order, out.codes.begin(),
                             [codes = stored.data()](int input) { return codes[input]; });
    } else {
      module_.read_codes(row, out.codes.data());
    }
    const std::vector<float> scales = module_.scales(row);
    for (std::size_t span = 0; span < span_groups_.size(); ++span) {
      const int group = span_groups_[span];
      out.scales[span] = scales[group];
      if (!out.offsets.empty()) out.offsets[span] = static_cast<float>(module_.zero(row, group));
    }
  }

  void release(int first, int count) const override { module_.release_after(first + count); }

 private:
  Module module_;
  std::vector<int> span_groups_;
};

// For groups that are not whole blocks. The format's own kernels, too, round each weight to the
// type of the scales.
class DequantizedRows final : public RowSource {
 public:
  explicit DequantizedRows(Module module)
      : RowSource(module.rows(), module.columns(), exact_encoding(module.scale_type())),
        module_(std::move(module)) {}

  bool dequantized() const override { return true; }

  void read_row(int row, std::span<float> out) const override {
    std::vector<std::uint8_t> codes(columns());
    module_.read_codes(row, codes.data());
    const std::vector<float> scales = module_.scales(row);
    std::vector<int> zeros(scales.size());
    for (int group = 0; std::cmp_less(group, zeros.size()); ++group) {
      zeros[group] = module_.zero(row, group);
    }
    for (std::size_t column = 0; column < codes.size(); ++column) {
      const int group = module_.groups()[column];
      out[column] = scales[group] * static_cast<float>(codes[column] - zeros[group]);
    }
  }

  void release(int first, int count) const override { module_.release_after(first + count); }

 private:
  Module module_;
};

Encoding encoding_for(const Module& module) {
  const bool narrow = module.bits() == 4;
  if (module.scale_type() != FloatType::f16) {
    return narrow ? Encoding::zero_int4_f32 : Encoding::zero_int8_f32;
  }
  if (module.is_symmetric()) return narrow ? Encoding::sym_int4 : Encoding::sym_int8;
  return narrow ? Encoding::zero_int4 : Encoding::zero_int8;
}

}  // namespace

SharedRows zero_point_rows(const ZeroPointTensors& tensors, ZeroPointFormat format,
                           const std::string& what) {
  Module module(tensors, format, what);
  const std::vector<int>& groups = module.groups();
  std::vector<int> order(groups.size());
  std::iota(order.begin(), order.end(), 0);
  const bool in_order = std::ranges::is_sorted(groups);
  if (!in_order)
    std::ranges::sort(order, {}, [&](int input) { return std::pair(groups[input], input); });

  // The longest span that never holds two groups.
  int span = kWholeRow;
  for (int column = 1; column < module.columns(); ++column) {
    if (groups[order[column]] != groups[order[column - 1]]) span = std::gcd(span, column);
  }
  if (span % kBlockColumns != 0) return std::make_shared<DequantizedRows>(std::move(module));

  std::vector<int> span_groups;
  for (int column = 0; column < module.columns();
       column += span == kWholeRow ? module.columns() : span) {
    span_groups.push_back(groups[order[column]]);
  }
  const Encoding encoding = with_group(encoding_for(module), span).value();
  SharedTransform transform =
      in_order ? nullptr
               : std::make_shared<const InputTransform>(InputTransform{.order = std::move(order)});
  return std::make_shared<CodedRows>(std::move(module), encoding, std::move(transform),
                                     std::move(span_groups));
}

}  // namespace nybble::quantized
