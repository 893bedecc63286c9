#include "packed_linear.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "backends/cpu/dispatch.h"
#include "backends/cpu/product_runner.h"
#include "base/buffer.h"
#include "base/error.h"
#include "base/machine.h"
#include "checkpoint/checkpoint.h"
#include "options/threads.h"
#include "quant/input_transform.h"
#include "rounding/calibration/balance.h"
#include "rounding/low_bit_names.h"

namespace nybble {
namespace {

constexpr int kRowsAtOnce = 256;  // as in the engine's steps
constexpr int kLongestSide = 1 << 24;

int checked_threads(int threads) {
  check_threads(threads);
  return threads > 0 ? threads : default_threads();
}

LowBit layer_type(std::string_view low_bit) {
  return find_low_bit(low_bit).value_or(LowBit{Encoding::sym_int4});
}

void check_shape(std::int64_t outputs, std::int64_t inputs) {
  if (std::min(outputs, inputs) < 1 || std::max(outputs, inputs) > kLongestSide) {
    fail(ErrorKind::invalid_argument,
         "a linear layer has {} outputs and {} inputs, but both must be from 1 to {}", outputs,
         inputs, kLongestSide);
  }
}

Weight layer_weight(const TensorView& weight) {
  if (weight.shape.size() != 2) {
    fail(ErrorKind::invalid_argument, "a linear layer's weight has {} dimensions, but must have 2",
         weight.shape.size());
  }
  check_shape(static_cast<std::int64_t>(weight.shape[0]),
              static_cast<std::int64_t>(weight.shape[1]));
  const std::string source = "a linear layer";
  Checkpoint checkpoint(
      Config::parse("{}", source),
      {{"weight", {.type = weight.type, .shape = weight.shape, .bytes = weight.bytes}}}, source);
  return checkpoint.matrix("weight", static_cast<int>(weight.shape[0]),
                           static_cast<int>(weight.shape[1]));
}

calibration::InputGroup hinted_group(const Weight& weight, const InputHints& hints) {
  using calibration::Role;
  calibration::InputGroup group{.role = Role::mixer_output, .readers = {{weight}}};
  const auto check_width = [&](int width) {
    if (width == weight.columns()) return;
    fail(ErrorKind::invalid_argument, "a linear layer has {} inputs, but a hint is about {}",
         weight.columns(), width);
  };
  if (hints.guide) {
    group.role = Role::mixer_input;
    group.readers.push_back({layer_weight(*hints.guide), calibration::Reader::Makes::values});
    check_width(group.readers.back().weight.columns());
    return group;
  }
  for (const TensorView& factor : hints.factors) {
    group.role = Role::contraction;
    check_width(group.factors.emplace_back(layer_weight(factor)).rows());
  }
  return group;
}

}  // namespace

LinearWorkers::LinearWorkers(int threads)
    : kernels_(cpu::kernels_for(preferred_isa())), pool_(checked_threads(threads)) {
  cpu::check_kernels(kernels_);
}

LinearWorkers::~LinearWorkers() = default;

PackedLinear::PackedLinear(const PackedMatrix& matrix, std::shared_ptr<const void> owner)
    : matrix_(matrix), owner_(std::move(owner)) {}

PackedLinear PackedLinear::quantize(const TensorView& weight, std::string_view low_bit,
                                    int group_size, LinearWorkers& workers,
                                    const InputHints& hints) {
  const auto packed = std::make_shared<const Weight>(layer_weight(weight));
  packed->set_encoding(named_encoding(*packed, layer_type(low_bit), group_size));
  if (is_automatic(low_bit)) calibration::balance(hinted_group(*packed, hints));
  const std::scoped_lock lock(workers.mutex_);
  const PackedMatrix matrix = packed->pack(workers.pool_);
  packed->drop_source();
  return {matrix, packed};
}

PackedLinear PackedLinear::from_bytes(std::span<const std::byte> bytes, std::string_view low_bit,
                                      int outputs, int inputs, SharedTransform transform) {
  check_shape(outputs, inputs);
  const Encoding encoding = layer_type(low_bit).encoding;
  if (transform && !(is_integer(encoding) && transform->fits(inputs))) {
    fail(ErrorKind::invalid_argument,
         "a linear layer of {} inputs in {} cannot have this transform: that takes an integer "
         "type, and a positive scale for each input",
         inputs, encoding_name(encoding));
  }
  if (const std::size_t size = packed_bytes(encoding, outputs, inputs); size != bytes.size()) {
    fail(ErrorKind::invalid_argument,
         "a linear layer of {} outputs and {} inputs takes {} bytes in {}, but was given {}",
         outputs, inputs, size, encoding_name(encoding), bytes.size());
  }
  const auto buffer = std::make_shared<const Buffer>(bytes.size());
  std::ranges::copy(bytes, buffer->data());
  return {{encoding, outputs, inputs, buffer->data(), std::move(transform)}, buffer};
}

std::span<const std::byte> PackedLinear::bytes() const {
  return {matrix_.data, packed_bytes(matrix_.encoding, matrix_.rows, matrix_.columns)};
}

void PackedLinear::apply(std::span<const float> in, std::span<const float> bias,
                         std::span<float> out, LinearWorkers& workers) const {
  const auto inputs = static_cast<std::size_t>(matrix_.columns);
  const auto outputs = static_cast<std::size_t>(matrix_.rows);
  const std::size_t rows = in.size() / inputs;
  if (in.size() != rows * inputs || out.size() != rows * outputs ||
      (!bias.empty() && bias.size() != outputs)) {
    fail(ErrorKind::invalid_argument,
         "a linear layer of {} inputs and {} outputs cannot turn {} values and {} biases into {}",
         inputs, outputs, in.size(), bias.size(), out.size());
  }
  const std::scoped_lock lock(workers.mutex_);
  if (workers.runner_inputs_ < matrix_.columns) {
    workers.runner_ = std::make_unique<cpu::ProductRunner>(workers.kernels_, workers.pool_,
                                                           kRowsAtOnce, matrix_.columns);
    workers.runner_inputs_ = matrix_.columns;
  }
  for (std::size_t first = 0; first < rows; first += kRowsAtOnce) {
    std::array products = {cpu::Product{.main = {matrix_, bias.empty() ? nullptr : bias.data()},
                                        .out = {out.data() + first * outputs, outputs}}};
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): a product only reads its input
    const cpu::Rows input{const_cast<float*>(in.data()) + first * inputs, inputs};
    workers.runner_->run(products, input,
                         static_cast<int>(std::min<std::size_t>(kRowsAtOnce, rows - first)));
  }
}

}  // namespace nybble
