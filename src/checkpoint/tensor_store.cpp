#include "checkpoint/tensor_store.h"

#include <span>
#include <utility>

#include "base/error.h"
#include "checkpoint/tensor_rows.h"

namespace nybble {

std::string_view without_root(std::string_view name) {
  const bool rooted = name.starts_with("model.") || name.starts_with("transformer.");
  return rooted ? name.substr(name.find('.') + 1) : name;
}

TensorStore::TensorStore(Tensors tensors, std::string source, std::string settings)
    : tensors_(std::move(tensors)), source_(std::move(source)), settings_(std::move(settings)) {}

Tensors::const_iterator TensorStore::locate(std::string_view name) const {
  const auto found = tensors_.find(name);
  return found != tensors_.end() ? found : tensors_.find(without_root(name));
}

const Tensor* TensorStore::find(std::string_view name) const {
  const auto found = locate(name);
  return found == tensors_.end() ? nullptr : &found->second;
}

std::string TensorStore::describe(std::string_view name) const {
  return fmt::format("{}: tensor {}", source_, name);
}

Tensor TensorStore::take(const std::string& name, const Shape& shape) {
  const auto stored = locate(name);
  if (stored == tensors_.end()) {
    fail(ErrorKind::bad_file,
         "{} has no tensor {}, which {} calls for; check that the weights are complete and belong "
         "to these settings",
         source_, name, settings_);
  }
  Tensor tensor = stored->second;
  const std::string what = describe(stored->first);
  if (tensor.with_shape) {
    tensor = stored->second.with_shape(
        matrix_side(shape.front(), what),
        matrix_side(element_count(std::span(shape).subspan(1), what), what));
    tensor.shape = shape;
  }
  if (tensor.shape != shape) {
    fail(ErrorKind::bad_file,
         "{} has shape {}, but {} calls for {}; check that the settings belong to these weights",
         what, describe_shape(tensor.shape), settings_, describe_shape(shape));
  }
  used_.insert(stored->first);
  return tensor;
}

SharedRows TensorStore::take_matrix(const std::string& name, const Shape& shape) {
  const std::string what = describe(name);
  const Tensor tensor = take(name, shape);
  const std::size_t rows = element_count(std::span(shape).first(shape.size() - 1), what);
  return tensor_rows(tensor, matrix_side(rows, what), matrix_side(shape.back(), what), what);
}

std::optional<Change> TensorStore::take_change(const std::string& name, int rows, int columns,
                                               std::string_view suffix) {
  const std::string down_name = fmt::format("{}{}{}", name, kDownSuffix, suffix);
  const std::string up_name = fmt::format("{}{}{}", name, kUpSuffix, suffix);
  const Tensor* down = find(down_name);
  const Tensor* up = find(up_name);
  if (down == nullptr || up == nullptr || down->shape.size() != 2 || up->shape.size() != 2) {
    return std::nullopt;
  }
  const Shape changed = {up->shape.front(), down->shape.back()};
  if (changed != Shape{static_cast<std::size_t>(rows), static_cast<std::size_t>(columns)}) {
    fail(ErrorKind::bad_file,
         "{} has shape [{}, {}], but the adapter changes one of {}; use the model that the adapter "
         "was trained on",
         describe(name), rows, columns, describe_shape(changed));
  }
  const std::size_t rank = down->shape.front();
  Change change{.up = take_matrix(up_name, {changed.front(), rank}),
                .down = take_matrix(down_name, {rank, changed.back()})};
  if (is_quantized(change.up->encoding()) || is_quantized(change.down->encoding())) {
    fail(ErrorKind::bad_file, "{} is not in floats, as an adapter is", describe(down_name));
  }
  return change;
}

void TensorStore::ignore(std::string_view prefix, std::string_view suffix) {
  const std::string_view bare = without_root(prefix);
  for (const auto& [name, tensor] : tensors_) {
    const bool begins = name.starts_with(prefix) || (!bare.empty() && name.starts_with(bare));
    if (begins && name.ends_with(suffix)) used_.insert(name);
  }
}

void TensorStore::check_all_used() const {
  std::vector<std::string_view> unused;
  for (const auto& [name, tensor] : tensors_) {
    if (!tensor.optional && !used_.contains(name)) unused.emplace_back(name);
  }
  if (unused.empty()) return;
  if (std::string_view name = unused.front(); name.ends_with(kDownSuffix)) {
    name.remove_suffix(kDownSuffix.size());
    fail(ErrorKind::unsupported,
         "the adapter changes {}, which {} does not hold as a plain matrix; use the model that the "
         "adapter was trained on",
         name, source_);
  }
  fail(ErrorKind::bad_file,
       "{} holds tensor {}{}, which the model that {} describes does not use; check that the "
       "settings belong to these weights",
       source_, unused.front(),
       unused.size() > 1 ? fmt::format(" (and {} more)", unused.size() - 1) : "", settings_);
}

}  // namespace nybble
