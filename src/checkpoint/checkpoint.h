#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/config.h"
#include "checkpoint/tensor.h"

namespace nybble {

// Which way round a float matrix is stored. A Weight always has one row per output.
enum class Layout : std::uint8_t { outputs_by_inputs, inputs_by_outputs };

// Outlier weights carry what would not survive the rounding of a matrix: its few large inputs, or
// an adapter's change to it. They add no parameters, and they never become integers.
inline constexpr std::string_view kOutlierSuffix = ".outliers";
inline bool is_outlier_weight(const Weight& weight) {
  return weight.name().ends_with(kOutlierSuffix);
}

// A model's settings and tensors under Hugging Face's names, whatever they came from. Ask by the
// full name: the leading "model." or "transformer." may be missing from the stored one. A tensor
// that is absent or has another shape throws.
//
// It remembers what was asked for, so that no weight is ignored unnoticed and so that exactly
// these can be saved. The same calls then give the same weights from the saved model. Copies and
// views share that record.
class Checkpoint {
 public:
  // Names that begin with `asked` stand for those that begin with `stored`.
  struct Renaming {
    std::string asked;
    std::string stored;
  };

  // Makes one row of a derived matrix from the same row of the stored one. Runs on any thread.
  using RowFunction = std::function<void(std::span<const float> stored, std::span<float> derived)>;

  // A matrix's product gains that of `up` and `down`: [rows, rank] and [rank, columns].
  struct LowRank {
    Weight down;
    Weight up;
  };

  // `source` names the tensors' origin in errors.
  Checkpoint(Config config, Tensors tensors, std::string source);

  // One part of the model, with its own settings. The first renaming that fits a name applies, so
  // {{"", "llm."}} is a plain prefix. Weights keep their whole, stored names.
  Checkpoint view(Config config, std::vector<Renaming> renamings) const;

  const Config& config() const { return config_; }

  // Whether the tensor exists. That includes one that a saved model holds as separate parts.
  bool has(std::string_view name) const;

  // None of these reads a matrix, and the same call gives the same handles.
  Weight matrix(const std::string& name, int rows, int columns,
                Layout layout = Layout::outputs_by_inputs);

  // One row for each index of the first dimension: a convolution's kernel, for one.
  Weight flattened_matrix(const std::string& name, const std::vector<int>& shape);

  // Cuts a fused matrix into parts of `rows[i]` consecutive rows, named "<name>.<i>".
  std::vector<Weight> matrix_parts(const std::string& name, std::span<const int> rows, int columns,
                                   Layout layout = Layout::outputs_by_inputs);

  // The same for each of `count` matrices in one tensor: part p of matrix m is at
  // m * rows.size() + p.
  std::vector<Weight> stacked_matrix_parts(const std::string& name, int count,
                                           std::span<const int> rows, int columns,
                                           Layout layout = Layout::outputs_by_inputs);

  // Stacks the matrices `names`, each of `rows` rows, and picks rows from the stack. Weight i has
  // the rows `chosen[i]`, and is named "<names[0]>.<i>".
  std::vector<Weight> matrix_rows(const std::vector<std::string>& names, int rows, int columns,
                                  const std::vector<std::vector<int>>& chosen);

  // A matrix of `columns` columns made from flattened_matrix(name, shape), and named
  // "<name>.<label>". If the checkpoint holds that name, the work was done already.
  Weight derived_matrix(const std::string& name, const std::vector<int>& shape,
                        std::string_view label, int columns, const RowFunction& derive);

  // The `chosen` columns of a matrix, as an outlier weight.
  Weight matrix_columns(const Weight& matrix, std::span<const int> chosen);

  // An adapter's change to a quantized matrix. A float matrix has its change added in instead.
  std::optional<LowRank> low_rank(const Weight& matrix);

  // A copy of a small tensor, row-major. Dimensions of 1 need not match.
  std::vector<float> floats(const std::string& name, const std::vector<int>& shape);
  std::vector<float> vector(const std::string& name, int size) { return floats(name, {size}); }

  // Whether two matrices hold the same values. Reads them, up to the first difference.
  bool same_matrix(const std::string& first, const std::string& second, int rows, int columns);

  // Declare that the model does not need the tensors whose names have this suffix or prefix. A
  // suffix applies outside a view too.
  void ignore(std::string_view suffix);
  void ignore_prefix(std::string_view prefix);

  // Throws if a tensor was neither asked for nor ignored.
  void check_all_used() const;

  const std::map<std::string, std::vector<float>>& used_vectors() const;

 private:
  struct Store;

  std::string whole_name(std::string_view name) const;

  Config config_;
  std::vector<std::vector<Renaming>> renamings_;  // one list per view, the outermost first
  std::shared_ptr<Store> store_;
};

}  // namespace nybble
