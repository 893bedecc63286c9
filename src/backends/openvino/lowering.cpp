#include "backends/openvino/lowering.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <optional>
#include <utility>

#include "base/error.h"
#include "quant/hadamard.h"
#include "quant/input_transform.h"

namespace nybble::openvino {
namespace {

using Value = Ir::Value;

// Every value is [1, rows, width] in f32. The shapes and orders of ops are those that the plug-ins
// look for and fuse: compressed products, RMS norms and attention.
class Lowering {
 public:
  Lowering(CacheType cache, bool for_npu) : cache_(cache), for_npu_(for_npu) {}

  Lowered run(const Graph& graph) && {
    out_.ports.planes.resize(2 * graph.states.size());
    for (const Node& node : graph.nodes) {
      node_ = &node;
      values_.push_back(std::visit(*this, node.op));
    }
    out_.ports.logits = out_.head.output(values_.back());
    out_.ports.logit_width = graph.output_width();
    return std::move(out_);
  }

  Value operator()(const Embed& op) {
    const Value rows = ir().input(Type::f32, {1, kRows, node_->width});
    out_.ports.embeddings.push_back({op, Ir::port(rows)});
    return rows;
  }

  Value operator()(const Input& op) {
    const Value rows = ir().input(Type::f32, {1, kRows, op.width});
    out_.ports.givens.push_back({op, Ir::port(rows)});
    return rows;
  }

  Value operator()(const MutualAttention& op) {
    std::optional<Value>& mask = mutual_masks_[op.windowed ? 1 : 0];
    if (!mask) {
      mask = ir().input(Type::f32, {1, 1, kRows, kRows});
      out_.ports.mutual_masks.push_back({op, Ir::port(*mask)});
    }
    const auto heads = [&](int index) {
      return swap_rows_and_heads(split_heads(input(index), op.heads, op.head_size));
    };
    return join_heads(swap_rows_and_heads(
        ir().op("ScaledDotProductAttention", 13,
                {heads(0), heads(1), heads(2), *mask, scalar(op.scale)}, R"(causal="false")")));
  }

  Value operator()(const Linear& op) {
    const WeightForm form = choose_form(op.weight, for_npu_);
    Value weight = ir().matrix(op.weight, form);
    // An f32 matrix that goes straight into a product may be rounded to f16 by the NPU plug-in.
    if (form.groups() > 1 || (for_npu_ && form.type == Type::f32)) {
      weight = reshape(weight, {form.rows, form.columns});
    }
    if (form.type != Type::f32) weight = ir().convert(weight, Type::f32);
    // A requantized form is made from the plain rows.
    Value x = widen(form.requantized ? input(0) : transformed(op.weight), op.weight.columns(),
                    form.columns);
    if (form.has_zeros() && form.columns > op.weight.columns()) {  // its padding is not zero
      std::vector<float> mask(form.columns);
      std::fill_n(mask.begin(), op.weight.columns(), 1.0F);
      x = multiply(x, ir().floats(mask, {1, 1, form.columns}));
    }
    return biased(times_transposed(x, weight), op.bias);
  }

  Value operator()(const Norm& op) {
    const auto size = std::ssize(op.gain);
    const bool by_head = size != node_->width;
    Value x = by_head ? split_heads(input(0), node_->width / size, size) : input(0);
    const Value last_axis = ir().integers({-1});
    if (op.kind == NormKind::layer) {
      x = ir().op(
          "MVN", 6, {x, last_axis},
          fmt::format(R"(eps="{}" normalize_variance="true" eps_mode="INSIDE_SQRT")", op.epsilon));
    } else {
      const Value squares = binary("Power", x, scalar(2));
      const Value mean = ir().op("ReduceMean", 1, {squares, last_axis}, R"(keep_dims="true")");
      const Value root = ir().op("Sqrt", 1, {binary("Add", mean, scalar(op.epsilon))});
      x = multiply(x, binary("Power", root, scalar(-1)));
    }
    x = biased(multiply(x, ir().floats(op.gain, {1, 1, size})), op.bias);
    return by_head ? join_heads(x) : x;
  }

  // Not as two halves, a cos - b sin and b cos + a sin: for one row, the CPU plug-in compiles that
  // form into something that gives wrong results when it is loaded from the compile cache.
  Value operator()(const Rotate& op) {
    const int pairs = op.rotary.pairs();
    if (pairs == 0) return input(0);
    const auto [cosines, sines] = angles(op);
    const Value x = split_heads(input(0), node_->width / op.head_size, op.head_size);
    const Value swapped = swap_pairs(x, op);
    const Value straight = multiply(x, cosines);
    return join_heads(binary("Add", straight, multiply(swapped, sines)));
  }

  // The query heads that share a key head are stacked as more rows, so the cache is not repeated.
  Value operator()(const Attention& op) {
    const Value queries =
        reshape(swap_rows_and_heads(split_heads(input(0), op.heads, op.head_size)),
                {1, op.kv_heads, -1, op.head_size});
    const Value keys = with_past(op, 0);
    const Value values = with_past(op, 1);
    const Value added =
        op.slopes.empty() ? mask(op.window, op.heads / op.kv_heads) : sloped_mask(op);
    const Value mixed = op.soft_cap > 0 ? capped_attention(op, queries, keys, values, added)
                                        : ir().op("ScaledDotProductAttention", 13,
                                                  {queries, keys, values, added, scalar(op.scale)},
                                                  R"(causal="false")");
    return join_heads(swap_rows_and_heads(reshape(mixed, {1, op.heads, -1, op.head_size})));
  }

  Value operator()(const Activate& op) {
    switch (op.activation) {
      case Activation::silu:
        return ir().op("Swish", 4, {input(0)});
      case Activation::gelu_tanh:
        return ir().op("Gelu", 7, {input(0)}, R"(approximation_mode="TANH")");
      case Activation::gelu_erf:
        return ir().op("Gelu", 7, {input(0)}, R"(approximation_mode="ERF")");
      case Activation::gelu_quick:
        return ir().op("Swish", 4, {input(0), scalar(1.702F)});
      case Activation::tanh:
        return ir().op("Tanh", 1, {input(0)});
      case Activation::sigmoid:
        return ir().op("Sigmoid", 1, {input(0)});
      case Activation::relu:
        break;
    }
    return ir().op("ReLU", 1, {input(0)});
  }

  Value operator()(const Gate& op) { return multiply((*this)(Activate{op.activation}), input(1)); }

  Value operator()(const Add& /*op*/) { return binary("Add", input(0), input(1)); }

  Value operator()(const Scale& op) { return multiply(input(0), scalar(op.factor)); }

  Value operator()(const SoftCap& op) { return soft_cap(input(0), 1, op.limit); }

  Value operator()(const PickRows& /*op*/) {
    const Value rows = out_.head.input(Type::f32, {1, kRows, node_->width});
    out_.ports.picks.push_back({node_->width, out_.body.output(input(0)), Ir::port(rows)});
    return rows;
  }

  // A static graph would multiply by every expert, and has no way to write a snapshot.
  Value operator()(const Experts& /*op*/) { refuse(); }
  Value operator()(const Convolve& /*op*/) { refuse(); }
  Value operator()(const DeltaRule& /*op*/) { refuse(); }

 private:
  // For an op that has no lowering. A named device is then refused, and `auto` stays on the CPU.
  [[noreturn]] void refuse() const {
    fail(ErrorKind::unsupported, "this model's {} op runs only on cpu", op_name(node_->op));
  }

  Ir& ir() { return node_->picked ? out_.head : out_.body; }
  Value input(int index) const { return values_[node_->inputs[index]]; }

  Value scalar(float value) { return ir().floats({&value, 1}, {}); }
  Value binary(std::string_view type, Value a, Value b) {
    return ir().op(type, 1, {a, b}, R"(auto_broadcast="numpy")");
  }
  Value multiply(Value a, Value b) { return binary("Multiply", a, b); }
  Value times_transposed(Value a, Value b) {
    return ir().op("MatMul", 1, {a, b}, R"(transpose_a="false" transpose_b="true")");
  }
  Value biased(Value x, const std::vector<float>& bias) {
    return bias.empty() ? x : binary("Add", x, ir().floats(bias, {1, 1, std::ssize(bias)}));
  }
  Value concat(std::vector<Value> parts, int axis) {
    return ir().op("Concat", 1, std::move(parts), fmt::format(R"(axis="{}")", axis));
  }
  Value reshape(Value x, const Shape& shape) {
    return ir().op("Reshape", 1, {x, ir().integers(shape)}, R"(special_zero="true")");
  }
  Value split_heads(Value x, std::int64_t heads, std::int64_t size) {
    return reshape(x, {1, -1, heads, size});
  }
  Value join_heads(Value x) { return reshape(x, {1, -1, node_->width}); }
  Value swap_rows_and_heads(Value x) {
    return ir().op("Transpose", 1, {x, ir().integers({0, 2, 1, 3})});
  }

  // Products of one input share its transform.
  Value transformed(const Weight& weight) {
    const SharedTransform transform = weight.transform();
    if (!transform) return input(0);
    const auto [known, added] = transformed_.try_emplace({node_->inputs[0], transform.get()});
    if (added) known->second = apply(transform, input(0), weight.columns());
    return known->second;
  }

  Value apply(const SharedTransform& transform, Value x, int columns) {
    const int mixed = transform->hadamard ? columns / kBlockColumns * kBlockColumns : 0;
    if (!transform->order.empty()) {
      const Value order = ir().integers({transform->order.begin(), transform->order.end()});
      x = ir().op("Gather", 8, {x, order, ir().integers({2})}, R"(batch_dims="0")");
    }
    if (mixed == 0 && transform->scales.empty()) return x;

    // The Hadamard matrix's gain joins the scales, so that a large input stays within f16.
    const Value scales = ir().late_floats({1, 1, columns}, [=](std::span<float> out) {
      for (int i = 0; i < columns; ++i) {
        const float scale = transform->scales.empty() ? 1 : transform->scales[i];
        out[i] = scale * (i < mixed ? kHadamardGain : 1);
      }
    });
    x = multiply(x, scales);
    if (mixed == 0) return x;
    const Value blocks =
        reshape(mixed == columns ? x : ir().columns(x, 0, mixed), {1, -1, kBlockColumns});
    const Value whole = reshape(times_transposed(blocks, hadamard_signs()), {1, -1, mixed});
    return mixed == columns ? whole : concat({whole, ir().columns(x, mixed, columns)}, 2);
  }

  // The Hadamard matrix of ones and minus ones.
  Value hadamard_signs() {
    std::vector<float> values;
    for (unsigned row = 0; row < kBlockColumns; ++row) {
      for (unsigned column = 0; column < kBlockColumns; ++column) {
        values.push_back(std::popcount(row & column) % 2 == 0 ? 1 : -1);
      }
    }
    return ir().floats(values, {kBlockColumns, kBlockColumns});
  }

  // Swaps the two columns of each rotary pair.
  Value swap_pairs(Value x, const Rotate& op) {
    const int turned = 2 * op.rotary.pairs();
    const int distance = op.rotary.distance();
    const auto swapped_halves = [&](Value runs) {
      return std::vector{ir().columns(runs, distance, 2 * distance),
                         ir().columns(runs, 0, distance)};
    };
    std::vector<Value> parts;
    if (2 * distance == turned) {
      parts = swapped_halves(x);
    } else {
      const Value runs = reshape(ir().columns(x, 0, turned), {1, 0, -1, 2 * distance});
      parts = {reshape(concat(swapped_halves(runs), 3), {1, 0, -1, turned})};
    }
    if (turned < op.head_size) parts.push_back(ir().columns(x, turned, op.head_size));
    return parts.size() == 1 ? parts.front() : concat(parts, 3);
  }

  // Applies SoftCap to x times `factor`.
  Value soft_cap(Value x, float factor, float limit) {
    return multiply(ir().op("Tanh", 1, {multiply(x, scalar(factor / limit))}), scalar(limit));
  }

  // OpenVINO's own attention op has no cap.
  Value capped_attention(const Attention& op, Value queries, Value keys, Value values,
                         Value added) {
    const Value scores = times_transposed(queries, keys);
    const Value masked = binary("Add", soft_cap(scores, op.scale, op.soft_cap), added);
    return ir().op("MatMul", 1, {ir().op("Softmax", 8, {masked}, R"(axis="3")"), values},
                   R"(transpose_a="false" transpose_b="false")");
  }

  // The weights of the added columns are zero, so x is simply repeated there. A Pad would be
  // plainer, but gives wrong results once the NPU plug-in has cut the graph into layers.
  Value widen(Value x, int width, int wanted) {
    if (width == wanted) return x;
    std::vector parts(wanted / width, x);
    if (wanted % width > 0) parts.push_back(ir().columns(x, 0, wanted % width));
    return concat(parts, 2);
  }

  // The keys (plane 0) or values (1) of the past and of these rows: [1, heads, P + T, head_size].
  Value with_past(const Attention& op, int plane) {
    const bool halves = cache_ == CacheType::f16;
    const Value past =
        ir().input(halves ? Type::f16 : Type::f32, {1, kPast, op.kv_heads, op.head_size});
    const Value added = split_heads(input(1 + plane), op.kv_heads, op.head_size);
    out_.ports.planes[2 * op.state + plane] = {
        Ir::port(past), ir().output(halves ? ir().convert(added, Type::f16) : added)};
    return swap_rows_and_heads(concat({halves ? ir().convert(past, Type::f32) : past, added}, 1));
  }

  std::pair<Value, Value> angles(const Rotate& op) {
    auto& known = out_.ports.angles;
    const auto same = [&](const Ports::Angles& port) {
      return port.op.head_size == op.head_size && port.op.rotary == op.rotary;
    };
    const auto index = std::ranges::find_if(known, same) - known.begin();
    if (index == std::ssize(known)) {
      const Shape shape = {1, kRows, 1, op.head_size};
      const Value cosines = ir().input(Type::f32, shape);
      const Value sines = ir().input(Type::f32, shape);
      angles_.emplace_back(cosines, sines);
      known.push_back({op, Ir::port(cosines), Ir::port(sines)});
    }
    return angles_[index];
  }

  // The window's mask, with its rows repeated `copies` times.
  Value mask(int window, int copies) {
    if (const auto known = masks_.find({window, copies}); known != masks_.end())
      return known->second;
    Value value{};
    if (copies > 1) {
      value = concat(std::vector(copies, mask(window, 1)), 2);
    } else {
      value = ir().input(Type::f32, {1, 1, kRows, kPastAndRows});
      out_.ports.masks.push_back({window, Ir::port(value)});
    }
    return masks_[{window, copies}] = value;
  }

  // The window's mask plus each head's slope times the offsets: [1, kv_heads, group x T, P + T].
  Value sloped_mask(const Attention& op) {
    if (!offsets_) {
      offsets_ = ir().input(Type::f32, {1, 1, kRows, kPastAndRows});
      out_.ports.offsets = Ir::port(*offsets_);
    }
    const Value sloped = multiply(*offsets_, ir().floats(op.slopes, {1, op.heads, 1, 1}));
    return reshape(binary("Add", sloped, mask(op.window, 1)), {1, op.kv_heads, -1, 0});
  }

  CacheType cache_;
  bool for_npu_;
  Lowered out_;
  const Node* node_ = nullptr;
  std::vector<Value> values_;
  std::map<std::pair<ValueId, const InputTransform*>, Value> transformed_;
  std::array<std::optional<Value>, 2> mutual_masks_;  // of sequences, and of windows
  std::vector<std::pair<Value, Value>> angles_;       // as in out_.ports
  std::map<std::pair<int, int>, Value> masks_;
  std::optional<Value> offsets_;
};

}  // namespace

Lowered lower(const Graph& graph, CacheType cache, bool for_npu) {
  return Lowering(cache, for_npu).run(graph);
}

}  // namespace nybble::openvino
