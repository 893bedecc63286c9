#include "checkpoint/checkpoint.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "checkpoint/computed_rows.h"
#include "checkpoint/low_rank.h"
#include "checkpoint/tensor_rows.h"
#include "checkpoint/tensor_store.h"

namespace nybble {
namespace {

Shape shape_of(const std::vector<int>& extents) { return {extents.begin(), extents.end()}; }

Shape squeezed(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

std::string part_name(const std::string& name, std::size_t index) {
  return fmt::format("{}.{}", name, index);
}

// A change to `source` as one to a taller matrix that has it from row `first` on.
SharedRows among_zeros(const SharedRows& source, int first, int rows) {
  return computed_rows(rows, source->columns(), [=](int row, std::span<float> out) {
    if (row >= first && row - first < source->rows()) return source->read_row(row - first, out);
    std::ranges::fill(out, 0.0F);
  });
}

SharedRows take_columns(const SharedRows& source, std::span<const int> chosen) {
  const auto choose = [columns = std::vector(chosen.begin(), chosen.end())](
                          std::span<const float> stored, std::span<float> out) {
    std::ranges::transform(columns, out.begin(), [&](int column) { return stored[column]; });
  };
  const Encoding stored = source->encoding();
  return mapped_rows(source, static_cast<int>(chosen.size()), choose,
                     is_quantized(stored) ? Encoding::f32 : stored);
}

template <typename... Choice>
std::optional<Change> change_to_rows(const std::optional<Change>& change, const Choice&... choice) {
  if (!change) return std::nullopt;
  return Change{.up = take_rows(change->up, choice...), .down = change->down};
}

}  // namespace

struct Checkpoint::Store {
  // A file's own forms of a matrix have one row per output, whatever the family's layout.
  bool has_plain_floats(const std::string& name) const {
    const Tensor* tensor = tensors.find(name);
    return tensor == nullptr || !(tensor->packed || tensor->source || tensor->with_shape);
  }

  std::vector<SharedRows> read_stack(const std::string& name, const std::vector<int>& leading,
                                     int rows, int columns, Layout layout);
  SharedRows read_flattened(const std::string& name, const std::vector<int>& shape);
  SharedRows read_changed(const std::string& name, const std::vector<int>& shape);
  std::vector<Weight> split(const std::string& name, const std::vector<int>& leading,
                            std::span<const int> rows, int columns, Layout layout);
  Weight keep(const std::string& name, SharedRows source, const std::optional<Change>& change);

  TensorStore tensors;
  std::map<std::string, Weight> matrices;
  std::map<std::string, std::vector<float>> vectors;
  std::map<std::string, Change> adapter_changes;  // by weight: those that were not merged into it
  std::map<std::string, LowRank> low_ranks;       // the same, and those of a saved model
};

// The matrices of a tensor whose shape begins with `leading`, which has one count or none.
std::vector<SharedRows> Checkpoint::Store::read_stack(const std::string& name,
                                                      const std::vector<int>& leading, int rows,
                                                      int columns, Layout layout) {
  const bool turned = layout == Layout::inputs_by_outputs && has_plain_floats(name);
  const int count = leading.empty() ? 1 : leading.front();
  const int height = turned ? columns : rows;
  Shape shape = shape_of(leading);
  std::ranges::copy(shape_of({height, turned ? rows : columns}), std::back_inserter(shape));
  const SharedRows all = tensors.take_matrix(name, shape);
  std::vector<SharedRows> stack;
  for (int index = 0; index < count; ++index) {
    const SharedRows one = count == 1 ? all : take_rows(all, index * height, height);
    stack.push_back(turned ? rows_of(transposed(*one->dense()), tensors.find(name)->backing) : one);
  }
  return stack;
}

SharedRows Checkpoint::Store::read_flattened(const std::string& name,
                                             const std::vector<int>& shape) {
  const std::string what = tensors.describe(name);
  const Shape whole = shape_of(shape);
  const int columns = matrix_side(element_count(std::span(whole).subspan(1), what), what);
  // A saved model holds it flattened.
  const Shape flat = shape_of({shape.front(), columns});
  const Tensor* stored = tensors.find(name);
  const bool is_flat = stored != nullptr && stored->shape == flat;
  return tensor_rows(tensors.take(name, is_flat ? flat : whole), shape.front(), columns, what);
}

SharedRows Checkpoint::Store::read_changed(const std::string& name, const std::vector<int>& shape) {
  const SharedRows source = read_flattened(name, shape);
  const auto change = tensors.take_change(name, source->rows(), source->columns());
  return change ? changed_rows(source, *change) : source;
}

std::vector<Weight> Checkpoint::Store::split(const std::string& name,
                                             const std::vector<int>& leading,
                                             std::span<const int> rows, int columns,
                                             Layout layout) {
  const int all_rows = std::accumulate(rows.begin(), rows.end(), 0);
  const bool apart = tensors.find(part_name(name, 0)) != nullptr;  // as a saved model holds them
  std::vector<SharedRows> stack(leading.empty() ? 1 : leading.front());
  if (!apart) stack = read_stack(name, leading, all_rows, columns, layout);
  const auto change = leading.empty() ? tensors.take_change(name, all_rows, columns) : std::nullopt;

  std::vector<Weight> parts;
  for (const SharedRows& whole : stack) {
    int first = 0;
    for (const int count : rows) {
      const std::string part = part_name(name, parts.size());
      parts.push_back(keep(part,
                           apart ? read_stack(part, {}, count, columns, layout).front()
                                 : take_rows(whole, first, count),
                           change_to_rows(change, first, count)));
      first += count;
    }
  }
  return parts;
}

Weight Checkpoint::Store::keep(const std::string& name, SharedRows source,
                               const std::optional<Change>& change) {
  if (const auto known = matrices.find(name); known != matrices.end()) return known->second;
  const Weight weight(name, source);
  std::vector<Change> apart;
  if (auto saved = tensors.take_change(name, weight.rows(), weight.columns(), kOutlierSuffix)) {
    apart.push_back(*std::move(saved));
  }
  if (change && weight.stored_encoding()) {
    apart.push_back(*change);
    adapter_changes.emplace(name, *change);
  } else if (change) {
    weight.set_source(changed_rows(std::move(source), *change));
  }
  if (!apart.empty()) {
    const Change sum = add_changes(apart);
    const auto factor = [&](std::string_view suffix, const SharedRows& rows) {
      return Weight(fmt::format("{}{}{}", name, suffix, kOutlierSuffix), rows);
    };
    low_ranks.emplace(name, LowRank{factor(kDownSuffix, sum.down), factor(kUpSuffix, sum.up)});
  }
  return matrices.emplace(name, weight).first->second;
}

Checkpoint::Checkpoint(Config config, Tensors tensors, std::string source)
    : config_(std::move(config)),
      store_(std::make_shared<Store>(
          Store{.tensors = TensorStore(std::move(tensors), std::move(source), config_.source())})) {
}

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
  return store_->tensors.find(whole) != nullptr ||
         store_->tensors.find(part_name(whole, 0)) != nullptr;
}

Weight Checkpoint::matrix(const std::string& name, int rows, int columns, Layout layout) {
  const std::string whole = whole_name(name);
  const SharedRows source = store_->read_stack(whole, {}, rows, columns, layout).front();
  return store_->keep(whole, source, store_->tensors.take_change(whole, rows, columns));
}

Weight Checkpoint::flattened_matrix(const std::string& name, const std::vector<int>& shape) {
  const std::string whole = whole_name(name);
  const SharedRows source = store_->read_flattened(whole, shape);
  return store_->keep(whole, source,
                      store_->tensors.take_change(whole, source->rows(), source->columns()));
}

std::vector<Weight> Checkpoint::matrix_parts(const std::string& name, std::span<const int> rows,
                                             int columns, Layout layout) {
  return store_->split(whole_name(name), {}, rows, columns, layout);
}

std::vector<Weight> Checkpoint::stacked_matrix_parts(const std::string& name, int count,
                                                     std::span<const int> rows, int columns,
                                                     Layout layout) {
  return store_->split(whole_name(name), {count}, rows, columns, layout);
}

std::vector<Weight> Checkpoint::matrix_rows(const std::vector<std::string>& names, int rows,
                                            int columns,
                                            const std::vector<std::vector<int>>& chosen) {
  TensorStore& tensors = store_->tensors;
  const std::string first = whole_name(names.front());
  const bool apart = tensors.find(part_name(first, 0)) != nullptr;  // as a saved model holds them
  const int all_rows = rows * static_cast<int>(names.size());
  std::vector<SharedRows> sources;
  std::vector<Change> changes;
  for (int index = 0; index * rows < all_rows; ++index) {
    const std::string name = whole_name(names[index]);
    if (!apart) sources.push_back(tensors.take_matrix(name, shape_of({rows, columns})));
    if (const auto change = tensors.take_change(name, rows, columns)) {
      changes.push_back({among_zeros(change->up, index * rows, all_rows), change->down});
    }
  }
  const SharedRows all = apart ? nullptr : stack_rows(sources);
  if (!apart && !all) {
    fail(ErrorKind::unsupported,
         "{} and {} are quantized in different ways, but the model mixes their rows; use the "
         "original weights",
         tensors.describe(first), names.back());
  }
  const auto change = changes.empty() ? std::nullopt : std::optional(add_changes(changes));

  std::vector<Weight> parts;
  for (const std::vector<int>& order : chosen) {
    const std::string part = part_name(first, parts.size());
    const Shape shape = {order.size(), static_cast<std::size_t>(columns)};
    parts.push_back(store_->keep(part,
                                 apart ? tensors.take_matrix(part, shape) : take_rows(all, order),
                                 change_to_rows(change, order)));
  }
  return parts;
}

Weight Checkpoint::derived_matrix(const std::string& name, const std::vector<int>& shape,
                                  std::string_view label, int columns, const RowFunction& derive) {
  const std::string whole = whole_name(name);
  const std::string derived = fmt::format("{}.{}", whole, label);
  const SharedRows source = store_->tensors.find(derived) != nullptr
                                ? store_->read_flattened(derived, {shape.front(), columns})
                                : mapped_rows(store_->read_changed(whole, shape), columns, derive);
  return store_->keep(derived, source, std::nullopt);
}

Weight Checkpoint::matrix_columns(const Weight& matrix, std::span<const int> chosen) {
  const std::string name = matrix.name() + std::string(kOutlierSuffix);
  const SharedRows source =
      store_->tensors.find(name) != nullptr
          ? store_->read_flattened(name, {matrix.rows(), static_cast<int>(chosen.size())})
          : take_columns(matrix.source(), chosen);
  const auto change = store_->adapter_changes.find(matrix.name());
  if (change == store_->adapter_changes.end()) return store_->keep(name, source, std::nullopt);
  return store_->keep(name, source,
                      Change{change->second.up, take_columns(change->second.down, chosen)});
}

std::optional<Checkpoint::LowRank> Checkpoint::low_rank(const Weight& matrix) {
  const auto found = store_->low_ranks.find(matrix.name());
  return found == store_->low_ranks.end() ? std::nullopt : std::optional(found->second);
}

std::vector<float> Checkpoint::floats(const std::string& name, const std::vector<int>& shape) {
  TensorStore& tensors = store_->tensors;
  const std::string whole = whole_name(name);
  const std::string what = tensors.describe(whole);
  Shape expected = shape_of(shape);
  const int size = matrix_side(element_count(expected, what), what);
  if (const Tensor* stored = tensors.find(whole); stored != nullptr && !stored->with_shape) {
    const Shape found = squeezed(stored->shape);
    // A saved model holds it flat.
    if (found == squeezed(expected) || found == shape_of({size})) expected = stored->shape;
  }
  const int rows = shape.size() > 1 ? shape.front() : 1;
  SharedRows source = tensor_rows(tensors.take(whole, expected), rows, size / rows, what);
  if (const auto change = tensors.take_change(whole, rows, size / rows)) {
    source = changed_rows(source, *change);
  }
  const std::vector<float> values = read_floats(*source);
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
    fail(ErrorKind::bad_file, "{} holds a NaN or an infinity; the weights are damaged", what);
  }
  return store_->vectors[whole] = values;
}

bool Checkpoint::same_matrix(const std::string& first, const std::string& second, int rows,
                             int columns) {
  std::vector<SharedRows> both;
  for (const std::string& name : {whole_name(first), whole_name(second)}) {
    both.push_back(store_->tensors.take_matrix(name, shape_of({rows, columns})));
    // A saved model holds both only if they differed. An adapter changes each in its own way.
    if (both.back()->packed() != nullptr || store_->tensors.take_change(name, rows, columns)) {
      return false;
    }
  }
  return same_values(*both.front(), *both.back());
}

void Checkpoint::ignore(std::string_view suffix) { store_->tensors.ignore("", suffix); }

void Checkpoint::ignore_prefix(std::string_view prefix) {
  store_->tensors.ignore(whole_name(prefix), "");
}

void Checkpoint::check_all_used() const { store_->tensors.check_all_used(); }

const std::map<std::string, std::vector<float>>& Checkpoint::used_vectors() const {
  return store_->vectors;
}

}  // namespace nybble
