#include "checkpoint/checkpoint.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <utility>

#include "base/checked.h"

namespace nybble {
namespace {

using Shape = std::vector<std::size_t>;

std::string describe(const Shape& shape) {
  std::string text;
  for (const std::size_t extent : shape) {
    text += fmt::format("{}{}", text.empty() ? "" : ", ", extent);
  }
  return "[" + text + "]";
}

Shape matrix_shape(int rows, int columns, Layout layout = Layout::outputs_by_inputs) {
  if (layout == Layout::inputs_by_outputs) std::swap(rows, columns);
  return {static_cast<std::size_t>(rows), static_cast<std::size_t>(columns)};
}

DenseMatrix row_range(DenseMatrix matrix, int first, int rows) {
  matrix.data += static_cast<std::size_t>(first) * matrix.row_stride * float_bytes(matrix.type);
  matrix.rows = rows;
  return matrix;
}

std::span<const std::byte> row_major_bytes(const DenseMatrix& matrix) {
  return {matrix.data,
          static_cast<std::size_t>(matrix.rows) * matrix.row_stride * float_bytes(matrix.type)};
}

bool same_values(const DenseMatrix& a, const DenseMatrix& b) {
  const auto a_bytes = row_major_bytes(a);
  if (a.type == b.type &&
      std::string_view(reinterpret_cast<const char*>(a.data), a_bytes.size()) ==
          std::string_view(reinterpret_cast<const char*>(b.data), a_bytes.size())) {
    return true;
  }
  std::vector<float> a_row(static_cast<std::size_t>(a.columns));
  std::vector<float> b_row(a_row.size());
  for (int row = 0; row < a.rows; ++row) {
    decode_row(a, row, a_row);
    decode_row(b, row, b_row);
    if (a_row != b_row) return false;
  }
  return true;
}

void release(const Tensor& tensor, std::span<const std::byte> part) {
  if (tensor.backing.file != nullptr) tensor.backing.file->release(part);
}

// A float copy of the rows that `fill` gives.
Weight copied(const std::string& name, int rows, int columns,
              const std::function<void(int, std::span<float>)>& fill) {
  const auto width = static_cast<std::size_t>(columns);
  const auto values = std::make_shared<std::vector<float>>(rows * width);
  for (int row = 0; row < rows; ++row) fill(row, std::span(*values).subspan(row * width, width));
  return {
      name,
      DenseMatrix{FloatType::f32, rows, columns, std::as_bytes(std::span(*values)).data(), width},
      {values}};
}

std::string_view without_root(std::string_view name) {
  const bool rooted = name.starts_with("model.") || name.starts_with("transformer.");
  return rooted ? name.substr(name.find('.') + 1) : name;
}

int product(std::span<const int> extents) {
  return std::accumulate(extents.begin(), extents.end(), 1, std::multiplies());
}

}  // namespace

struct Checkpoint::Store {
  const Tensors::value_type* find(std::string_view name) const;
  const Tensor& take(const std::string& name, const Shape& shape);
  DenseMatrix dense(const std::string& name, const Tensor& tensor, int rows, int columns,
                    Layout layout) const;
  Weight keep(const Weight& weight) {
    return matrices.try_emplace(weight.name(), weight).first->second;
  }
  Weight matrix(const std::string& name, Shape shape, int rows, int columns, Layout layout) {
    const auto* stored = find(name);
    if (stored != nullptr && stored->second.packed) shape = matrix_shape(rows, columns);
    const Tensor& tensor = take(name, shape);
    if (!tensor.packed) {
      return keep({name, dense(name, tensor, rows, columns, layout), tensor.backing});
    }
    return keep(
        {name, PackedMatrix{*tensor.packed, rows, columns, tensor.bytes.data()}, tensor.backing});
  }
  Weight matrix(const std::string& name, int rows, int columns) {
    return matrix(name, matrix_shape(rows, columns), rows, columns, Layout::outputs_by_inputs);
  }
  std::vector<Weight> parts(const std::string& name, Shape shape, int count,
                            std::span<const int> rows, int columns, Layout layout);

  Tensors tensors;
  std::string source;
  std::string settings;                     // the config's source
  std::set<std::string, std::less<>> used;  // by stored name
  std::map<std::string, Weight> matrices;
  std::map<std::string, std::vector<float>> vectors;
};

// `shape` has the dimensions that come before the matrices' own.
std::vector<Weight> Checkpoint::Store::parts(const std::string& name, Shape shape, int count,
                                             std::span<const int> rows, int columns,
                                             Layout layout) {
  std::vector<Weight> parts;
  const auto next_name = [&] { return fmt::format("{}.{}", name, parts.size()); };
  if (find(next_name()) != nullptr) {  // a saved model holds each part by itself
    for (int index = 0; index < count; ++index) {
      for (const int run : rows) parts.push_back(matrix(next_name(), run, columns));
    }
    return parts;
  }
  const int all_rows = std::accumulate(rows.begin(), rows.end(), 0);
  std::ranges::copy(matrix_shape(all_rows, columns, layout), std::back_inserter(shape));
  Tensor one = take(name, shape);
  const std::span<const std::byte> bytes = one.bytes;
  for (int index = 0; index < count; ++index) {
    one.bytes = bytes.subspan(index * (bytes.size() / count), bytes.size() / count);
    const DenseMatrix whole = dense(name, one, all_rows, columns, layout);
    int first = 0;
    for (const int run : rows) {
      parts.push_back(keep({next_name(), row_range(whole, first, run), one.backing}));
      first += run;
    }
  }
  return parts;
}

Checkpoint::Checkpoint(Config config, Tensors tensors, std::string source)
    : config_(std::move(config)),
      store_(std::make_shared<Store>(Store{.tensors = std::move(tensors),
                                           .source = std::move(source),
                                           .settings = config_.source()})) {}

Checkpoint Checkpoint::view(Config config, std::vector<Renaming> renamings) const {
  Checkpoint part = *this;
  part.config_ = std::move(config);
  part.renamings_.push_back(std::move(renamings));
  return part;
}

std::string Checkpoint::whole_name(std::string_view name) const {
  std::string whole(name);
  for (auto list = renamings_.rbegin(); list != renamings_.rend(); ++list) {
    const auto fitting = std::ranges::find_if(
        *list, [&](const Renaming& renaming) { return whole.starts_with(renaming.asked); });
    if (fitting != list->end()) whole.replace(0, fitting->asked.size(), fitting->stored);
  }
  return whole;
}

bool Checkpoint::has(std::string_view name) const {
  const std::string whole = whole_name(name);
  return store_->find(whole) != nullptr || store_->find(whole + ".0") != nullptr;
}

Weight Checkpoint::matrix(const std::string& name, int rows, int columns, Layout layout) {
  return store_->matrix(whole_name(name), matrix_shape(rows, columns, layout), rows, columns,
                        layout);
}

Weight Checkpoint::flattened_matrix(const std::string& name, const std::vector<int>& shape) {
  return store_->matrix(whole_name(name), {shape.begin(), shape.end()}, shape.front(),
                        product(std::span(shape).subspan(1)), Layout::outputs_by_inputs);
}

std::vector<Weight> Checkpoint::matrix_parts(const std::string& name, std::span<const int> rows,
                                             int columns, Layout layout) {
  return store_->parts(whole_name(name), {}, 1, rows, columns, layout);
}

std::vector<Weight> Checkpoint::stacked_matrix_parts(const std::string& name, int count,
                                                     std::span<const int> rows, int columns,
                                                     Layout layout) {
  return store_->parts(whole_name(name), {static_cast<std::size_t>(count)}, count, rows, columns,
                       layout);
}

std::vector<Weight> Checkpoint::matrix_rows(const std::vector<std::string>& names, int rows,
                                            int columns,
                                            const std::vector<std::vector<int>>& chosen) {
  std::vector<Weight> parts;
  for (const std::vector<int>& list : chosen) {
    const std::string part = fmt::format("{}.{}", whole_name(names.front()), parts.size());
    const int count = static_cast<int>(list.size());
    parts.push_back(
        store_->find(part) != nullptr
            ? store_->matrix(part, count, columns)
            : store_->keep(copied(part, count, columns, [&](int row, std::span<float> out) {
                matrix(names.at(list[row] / rows), rows, columns)
                    .read_source_row(list[row] % rows, out);
              })));
  }
  return parts;
}

Weight Checkpoint::derived_matrix(const std::string& name, const std::vector<int>& shape,
                                  std::string_view label, int columns, const RowFunction& derive) {
  const std::string derived = fmt::format("{}.{}", whole_name(name), label);
  if (store_->find(derived) != nullptr) return store_->matrix(derived, shape.front(), columns);
  const Weight stored = flattened_matrix(name, shape);
  std::vector<float> values(stored.columns());
  return store_->keep(copied(derived, stored.rows(), columns, [&](int row, std::span<float> out) {
    stored.read_source_row(row, values);
    derive(values, out);
  }));
}

Weight Checkpoint::matrix_columns(const Weight& matrix, std::span<const int> chosen) {
  const std::string name = matrix.name() + std::string(kOutlierSuffix);
  const int count = static_cast<int>(chosen.size());
  if (store_->find(name) != nullptr) return store_->matrix(name, matrix.rows(), count);
  std::vector<float> values(matrix.columns());
  return store_->keep(copied(name, matrix.rows(), count, [&](int row, std::span<float> out) {
    matrix.read_source_row(row, values);
    std::ranges::transform(chosen, out.begin(), [&](int column) { return values[column]; });
  }));
}

std::vector<float> Checkpoint::floats(const std::string& name, const std::vector<int>& shape) {
  const std::string whole = whole_name(name);
  const int size = product(shape);
  const auto squeezed = [](Shape extents) {
    std::erase(extents, 1);
    return extents;
  };
  Shape expected(shape.begin(), shape.end());
  if (const auto* stored = store_->find(whole)) {
    const Shape found = squeezed(stored->second.shape);
    // A saved model holds it flat.
    if (found == squeezed(expected) || found == Shape{static_cast<std::size_t>(size)}) {
      expected = stored->second.shape;
    }
  }
  const Tensor& tensor = store_->take(whole, expected);
  std::vector<float> values(size);
  decode_row(store_->dense(whole, tensor, 1, size, Layout::outputs_by_inputs), 0, values);
  release(tensor, tensor.bytes);
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
    fail(ErrorKind::bad_file, "{}: tensor {} holds a NaN or an infinity; the weights are damaged",
         store_->source, whole);
  }
  store_->vectors[whole] = values;
  return values;
}

bool Checkpoint::same_matrix(const std::string& first, const std::string& second, int rows,
                             int columns) {
  const Tensor& a = store_->take(whole_name(first), matrix_shape(rows, columns));
  const Tensor& b = store_->take(whole_name(second), matrix_shape(rows, columns));
  if (a.packed || b.packed) return false;
  const DenseMatrix a_whole = store_->dense(first, a, rows, columns, Layout::outputs_by_inputs);
  const DenseMatrix b_whole = store_->dense(second, b, rows, columns, Layout::outputs_by_inputs);
  // In slices, so that hundreds of megabytes of embeddings are never resident at once.
  constexpr int kSliceElements = 1 << 22;
  const int slice_rows = divide_up(kSliceElements, columns);
  bool same = true;
  for (int row = 0; same && row < rows; row += slice_rows) {
    const DenseMatrix a_slice = row_range(a_whole, row, std::min(slice_rows, rows - row));
    const DenseMatrix b_slice = row_range(b_whole, row, a_slice.rows);
    same = same_values(a_slice, b_slice);
    release(a, row_major_bytes(a_slice));
    release(b, row_major_bytes(b_slice));
  }
  return same;
}

void Checkpoint::ignore(std::string_view suffix) {
  for (const auto& [name, tensor] : store_->tensors) {
    if (name.ends_with(suffix)) store_->used.insert(name);
  }
}

void Checkpoint::ignore_prefix(std::string_view prefix) {
  const std::string whole = whole_name(prefix);
  const std::string_view bare = without_root(whole);
  for (const auto& [name, tensor] : store_->tensors) {
    if (name.starts_with(whole) || (!bare.empty() && name.starts_with(bare))) {
      store_->used.insert(name);
    }
  }
}

void Checkpoint::check_all_used() const {
  for (const auto& [name, tensor] : store_->tensors) {
    if (store_->used.contains(name)) continue;
    const std::size_t others = store_->tensors.size() - store_->used.size() - 1;
    fail(ErrorKind::bad_file,
         "{} holds tensor {}{}, which the model that {} describes does not use; check that the "
         "settings belong to these weights",
         store_->source, name, others > 0 ? fmt::format(" (and {} more)", others) : "",
         config_.source());
  }
}

const std::map<std::string, std::vector<float>>& Checkpoint::used_vectors() const {
  return store_->vectors;
}

const Tensors::value_type* Checkpoint::Store::find(std::string_view name) const {
  auto found = tensors.find(name);
  if (found == tensors.end()) found = tensors.find(without_root(name));
  return found == tensors.end() ? nullptr : &*found;
}

const Tensor& Checkpoint::Store::take(const std::string& name, const Shape& shape) {
  const auto* stored = find(name);
  if (stored == nullptr) {
    fail(ErrorKind::bad_file,
         "{} has no tensor {}, which {} calls for; check that the weights are complete and belong "
         "to these settings",
         source, name, settings);
  }
  if (stored->second.shape != shape) {
    fail(ErrorKind::bad_file,
         "{}: tensor {} has shape {}, but {} calls for {}; check that the settings belong to these "
         "weights",
         source, stored->first, describe(stored->second.shape), settings, describe(shape));
  }
  used.insert(stored->first);
  return stored->second;
}

DenseMatrix Checkpoint::Store::dense(const std::string& name, const Tensor& tensor, int rows,
                                     int columns, Layout layout) const {
  if (tensor.type != "F32" && tensor.type != "F16" && tensor.type != "BF16") {
    fail(ErrorKind::unsupported,
         "{}: tensor {} has type {}, but Nybble reads F32, F16 and BF16; use the model's original "
         "weights",
         source, name, tensor.type);
  }
  const FloatType type = tensor.type == "F32"   ? FloatType::f32
                         : tensor.type == "F16" ? FloatType::f16
                                                : FloatType::bf16;
  const std::size_t elements = static_cast<std::size_t>(rows) * static_cast<std::size_t>(columns);
  if (const std::size_t bytes = checked_multiply(elements, float_bytes(type), name);
      bytes != tensor.bytes.size()) {
    fail(ErrorKind::bad_file, "{}: tensor {} has {} bytes, not its shape's {}", source, name,
         tensor.bytes.size(), bytes);
  }
  const bool transposed = layout == Layout::inputs_by_outputs;
  return {.type = type,
          .rows = rows,
          .columns = columns,
          .data = tensor.bytes.data(),
          .row_stride = static_cast<std::size_t>(transposed ? 1 : columns),
          .column_stride = static_cast<std::size_t>(transposed ? rows : 1)};
}

}  // namespace nybble
