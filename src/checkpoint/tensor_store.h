#pragma once

#include <cstddef>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/low_rank.h"
#include "checkpoint/tensor.h"

namespace nybble {

using Shape = std::vector<std::size_t>;

// A base model saves its tensors without the leading "model." or "transformer.".
std::string_view without_root(std::string_view name);

// A checkpoint's tensors, checked as they are taken, with a record of those that were.
class TensorStore {
 public:
  // `source` names the tensors' origin in errors, and `settings` that of the shapes.
  TensorStore(Tensors tensors, std::string source, std::string settings);

  // Null if absent.
  const Tensor* find(std::string_view name) const;

  // Throws if it is absent or has another shape.
  Tensor take(const std::string& name, const Shape& shape);

  // The last dimension of `shape` gives the columns, and the others the rows.
  SharedRows take_matrix(const std::string& name, const Shape& shape);

  // The change to the matrix `name`, if its factors are there. `suffix` ends their names.
  std::optional<Change> take_change(const std::string& name, int rows, int columns,
                                    std::string_view suffix = "");

  // How errors name a tensor.
  std::string describe(std::string_view name) const;

  void ignore(std::string_view prefix, std::string_view suffix);
  void check_all_used() const;

 private:
  Tensors::const_iterator locate(std::string_view name) const;

  Tensors tensors_;
  std::string source_;
  std::string settings_;
  std::set<std::string, std::less<>> used_;  // by stored name
};

}  // namespace nybble
