#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "base/checked.h"
#include "checkpoint/quantized/decoder.h"
#include "checkpoint/quantized/ipex_blocks.h"
#include "checkpoint/quantized/modules.h"
#include "checkpoint/tensor_rows.h"

// IPEX-LLM rewrites a model before it quantizes it, and records neither that nor the shapes. The
// tensors' names show which rewrites were made, and the family supplies the shapes.
namespace nybble::quantized {
namespace {

constexpr int kPaddedMultiple = 256;
constexpr const char* kResidualScaleKey = "residual_scale_in_weights";

// The first columns of a matrix whose groups do not depend on its width.
class FirstColumns final : public RowSource {
 public:
  FirstColumns(SharedRows source, int columns)
      : RowSource(source->rows(), columns, source->encoding()), source_(std::move(source)) {}

  void read_codes(int row, CodedRow& out) const override {
    CodedRow whole(encoding(), source_->columns());
    source_->read_codes(row, whole);
    const auto keep = [](const auto& from, auto& to) {
      std::copy_n(from.begin(), to.size(), to.begin());
    };
    keep(whole.codes, out.codes);
    keep(whole.scales, out.scales);
    keep(whole.offsets, out.offsets);
    keep(whole.sub_scales, out.sub_scales);
    keep(whole.sub_offsets, out.sub_offsets);
  }

  void release(int first, int count) const override { source_->release(first, count); }

 private:
  SharedRows source_;
};

// A stored tensor, quantized or not, that learns its shape when it is asked for.
struct Shapeless {
  // `rows` is 0 if any count will do. Null if it has another size.
  SharedRows as(int rows, int columns) const {
    if (tensor.type == "U8") return ipex_rows(tensor, type, rows, columns, what);
    const std::size_t width = tensor.shape.size() == 2 ? tensor.shape.back() : 1;
    if (tensor.shape.empty() || tensor.shape.size() > 2 || std::cmp_not_equal(width, columns) ||
        (rows > 0 && std::cmp_not_equal(tensor.shape.front(), rows))) {
      return nullptr;
    }
    return tensor_rows(tensor, matrix_side(tensor.shape.front(), what), columns, what);
  }

  [[noreturn]] void reject(int rows, int columns) const {
    fail(
        ErrorKind::bad_file,
        "{} is {} {}, which is not how IPEX-LLM 2.2 saves the settings' [{}, {}] in {}; check that "
        "they belong to these weights, or use the original model",
        what, tensor.type, describe_shape(tensor.shape), rows, columns, type);
  }

  Tensor tensor;
  std::string type;
  std::string what;
};

template <typename Read>
Tensor deferred(Shapeless stored, const Read& read) {
  Tensor tensor{.type = stored.tensor.type};
  tensor.with_shape = [stored = std::move(stored), read](int rows, int columns) {
    SharedRows source = read(stored, rows, columns);
    if (!source) stored.reject(rows, columns);
    return tensor_of(std::move(source));
  };
  return tensor;
}

SharedRows read_plain(const Shapeless& stored, int rows, int columns) {
  return stored.as(rows, columns);
}

SharedRows read_unpadded_rows(const Shapeless& stored, int rows, int columns) {
  const SharedRows padded = stored.as(round_up(rows, kPaddedMultiple), columns);
  return padded ? take_rows(padded, 0, rows) : stored.as(rows, columns);
}

SharedRows read_unpadded_columns(const Shapeless& stored, int rows, int columns) {
  const int width = round_up(columns, kPaddedMultiple);
  const SharedRows padded = width == columns ? nullptr : stored.as(rows, width);
  if (!padded) return stored.as(rows, columns);
  if (is_quantized(padded->encoding())) return std::make_shared<FirstColumns>(padded, columns);
  DenseMatrix floats = *padded->dense();
  floats.columns = columns;
  return rows_of(floats, stored.tensor.backing);
}

class Folder {
 public:
  Folder(Tensors& tensors, std::string type, const std::string& source)
      : tensors_(tensors), type_(std::move(type)), source_(source) {}

  // Whether there was any. Keys and values have the same number of rows.
  bool split_attention(const std::string& fused, const std::array<const char*, 3>& parts) {
    bool found = false;
    for (const char* kind : {".weight", ".bias"}) {
      for (const std::string& module : stems(tensors_, fused + kind)) {
        found = true;
        const Shapeless stored = take(module + fused + kind);
        const auto key_rows = std::make_shared<int>(0);  // as the first part to be read implies
        for (int part = 0; part < 3; ++part) {
          tensors_[module + parts[part] + kind] =
              deferred(stored, [=](const Shapeless& all, int rows, int columns) -> SharedRows {
                const SharedRows whole = all.as(0, columns);
                if (!whole) return nullptr;
                if (*key_rows == 0) *key_rows = part == 0 ? (whole->rows() - rows) / 2 : rows;
                const int query_rows = whole->rows() - 2 * *key_rows;
                if (*key_rows <= 0 || query_rows <= 0 ||
                    rows != (part == 0 ? query_rows : *key_rows)) {
                  return nullptr;
                }
                return take_rows(whole, part == 0 ? 0 : query_rows + (part - 1) * rows, rows);
              });
        }
      }
    }
    return found;
  }

  // Yuan's qk_proj has the even heads of q_proj, those of k_proj, and then the odd heads of each.
  void split_queries_and_keys(int heads) {
    for (const std::string& module : stems(tensors_, ".qk_proj.weight")) {
      const Shapeless stored = take(module + ".qk_proj.weight");
      for (const int part : {0, 1}) {
        tensors_[module + (part == 0 ? ".q_proj.weight" : ".k_proj.weight")] =
            deferred(stored, [=](const Shapeless& both, int rows, int columns) -> SharedRows {
              const SharedRows whole = both.as(2 * rows, columns);
              if (!whole || rows % heads != 0) return nullptr;
              const int size = rows / heads;
              const int evens = divide_up(heads, 2);
              std::vector<int> order(rows);
              for (int row = 0; row < rows; ++row) {
                const int head = row / size;
                const int first = head % 2 == 0 ? part * evens : 2 * evens + part * (heads - evens);
                order[row] = (first + head / 2) * size + row % size;
              }
              return take_rows(whole, std::move(order));
            });
      }
    }
  }

  // The halves stay apart, as parts of the fused matrix.
  void join_gate_and_up(const std::string& fused) {
    for (const std::string& module : stems(tensors_, ".gate_proj.weight")) {
      tensors_[module + fused + ".weight.0"] =
          deferred(take(module + ".gate_proj.weight"), read_plain);
      tensors_[module + fused + ".weight.1"] =
          deferred(take(module + ".up_proj.weight"), read_plain);
    }
  }

  void remove_padding() {
    for (const char* suffix : {".mlp.gate_proj.weight", ".mlp.up_proj.weight"}) {
      defer(suffix, read_unpadded_rows);
    }
    defer(".mlp.down_proj.weight", read_unpadded_columns);
  }

  // A head that stayed in floats can be normalized again to no effect.
  void mark_head_as_normalized() {
    const std::string name = "lm_head.weight";
    if (!is_flat(name)) return;
    tensors_[name + ".normalized"] = deferred(take(name), read_plain);
  }

  void defer_the_rest() {
    for (const std::string& name : stems(tensors_, "")) {
      if (!is_flat(name)) continue;
      if (name.ends_with(".qweight")) {
        fail(ErrorKind::unsupported,
             "{} was saved with embedding_qtype ({}), which Nybble does not read; use the original "
             "model",
             source_, name);
      }
      tensors_[name] = deferred(take(name), read_plain);
    }
  }

 private:
  bool is_flat(const std::string& name) const {
    const auto found = tensors_.find(name);
    return found != tensors_.end() && found->second.type == "U8" && found->second.shape.size() == 1;
  }

  Shapeless take(const std::string& name) {
    return {extract(tensors_, name, source_), type_, fmt::format("{}: tensor {}", source_, name)};
  }

  template <typename Read>
  void defer(const std::string& suffix, Read read) {
    for (const std::string& module : stems(tensors_, suffix)) {
      tensors_[module + suffix] = deferred(take(module + suffix), read);
    }
  }

  Tensors& tensors_;
  std::string type_;
  const std::string& source_;
};

// IPEX-LLM 2.1 rewrote MiniCPM in every other way as 2.2 does, and a folder does not say which did.
bool has_residual_scale(const Config& config) {
  if (const std::optional<bool> given = config.flag(kResidualScaleKey)) return *given;
  config.reject(
      kResidualScaleKey,
      "is missing; set it to true if IPEX-LLM 2.2.0 or later saved this MiniCPM, and to "
      "false if 2.1.0 or earlier did. For a nightly build between those, use the original "
      "model",
      ErrorKind::unsupported);
}

void undo_rewrites(Folder& folder, nlohmann::json& settings, const Config& config) {
  constexpr Range<int> kCount{1, 1 << 16};
  constexpr int kBaichuan2Vocabulary = 125696;
  const std::string family = config.text("model_type").value_or("");
  if (family == "bert")
    folder.split_attention(".self.qkv", {".self.query", ".self.key", ".self.value"});
  // Phi-3 has a qkv_proj of its own.
  const bool merged =
      family != "phi3" && folder.split_attention(".qkv_proj", {".q_proj", ".k_proj", ".v_proj"});
  if (family == "phi3" || family == "glm") folder.join_gate_and_up(".gate_up_proj");
  if (family == "chatglm") folder.join_gate_and_up(".dense_h_to_4h");
  if (family == "qwen2" || family == "minicpmv") folder.remove_padding();
  if (family == "yuan") {
    folder.split_queries_and_keys(config.integer("num_attention_heads", kCount).value_or(32));
  }
  if (family == "baichuan" && config.integer("vocab_size") == kBaichuan2Vocabulary) {
    folder.mark_head_as_normalized();
  }
  if (family == "minicpm" && merged && has_residual_scale(config)) {
    // Each branch's scale, scale_depth / sqrt(layers), is in its last matrix already.
    settings["scale_depth"] = std::sqrt(config.integer("num_hidden_layers", kCount).value_or(32));
  }
}

}  // namespace

Decoder ipex_decoder(const Config& config) {
  const std::string type = config.required(kIpexTypeKey, config.text(kIpexTypeKey));
  // Its fp16 is left out, since a run on a GPU transposes those matrices and no setting says so.
  if (!is_ipex_type(type) && type != "bf16") {
    refuse(config, kIpexTypeKey, type,
           fmt::format("IPEX-LLM's folders in {}and bf16", ipex_type_names()));
  }
  return [type](Tensors& tensors, nlohmann::json& settings, const std::string& source) {
    Folder folder(tensors, type, source);
    undo_rewrites(folder, settings, Config::of(settings, "the config.json of " + source));
    folder.defer_the_rest();
    // ChatGLM's head may be there under a second name.
    if (const auto head = tensors.find("lm_head.weight"); head != tensors.end()) {
      head->second.optional = tensors.contains("transformer.output_layer.weight");
    }
    for (const char* key :
         {kIpexTypeKey, kResidualScaleKey, "bigdl_disk_embedding", "bigdl_lcmu_enabled"}) {
      settings.erase(key);
    }
  };
}

}  // namespace nybble::quantized
