#include "checkpoint/gguf/translation.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "base/error.h"
#include "checkpoint/computed_rows.h"
#include "checkpoint/gguf/blocks.h"
#include "checkpoint/tensor_rows.h"

namespace nybble::gguf {
namespace {

// What a pattern left open in one name.
struct Match {
  std::vector<std::string> numbers;
  std::string ending;  // ".weight", ".bias" or nothing

  std::string fill(std::string_view pattern) const {
    std::string name;
    auto number = numbers.begin();
    for (const char letter : pattern) {
      name += letter == '#' ? *number++ : letter == '*' ? ending : std::string(1, letter);
    }
    return pattern.find('*') == std::string_view::npos ? name + ending : name;
  }
};

std::optional<Match> match(std::string_view pattern, std::string_view name) {
  Match found;
  for (const char letter : pattern) {
    const std::size_t size = letter == '#'
                                 ? std::min(name.find_first_not_of("0123456789"), name.size())
                                 : (name.starts_with(letter) ? 1 : 0);
    if (size == 0) return std::nullopt;
    if (letter == '#') found.numbers.emplace_back(name.substr(0, size));
    name.remove_prefix(size);
  }
  if (!name.empty() && name != ".weight" && name != ".bias") return std::nullopt;
  found.ending = name;
  return found;
}

struct Taken {
  std::string name;
  Match match;
  Tensor tensor;
};

std::vector<Taken> take_all(Tensors& tensors, std::string_view pattern) {
  std::vector<Taken> taken;
  for (auto entry = tensors.begin(); entry != tensors.end();) {
    if (auto found = match(pattern, entry->first)) {
      taken.push_back({entry->first, *std::move(found), std::move(entry->second)});
      entry = tensors.erase(entry);
    } else {
      ++entry;
    }
  }
  return taken;
}

void put(Translation& model, const std::string& name, Tensor tensor) {
  if (model.tensors.emplace(name, std::move(tensor)).second) return;
  fail(ErrorKind::bad_file, "{} holds two tensors that both stand for {}",
       model.file.metadata.source(), name);
}

bool is_vector(const Tensor& tensor) { return tensor.shape.size() == 1; }

std::vector<float> values_of(const Tensor& vector) { return read_floats(*vector.source); }

Tensor vector_of(std::vector<float> values) {
  return {.shape = {values.size()}, .source = owned_rows(std::move(values), 1)};
}

void require_rows(const Translation& model, const Taken& taken, std::size_t rows) {
  const std::vector<std::size_t>& shape = taken.tensor.shape;
  if ((shape.size() == 1 || shape.size() == 2) && shape.front() == rows) return;
  fail(ErrorKind::bad_file, "{}: tensor {} does not have the {} rows that the metadata calls for",
       model.file.metadata.source(), taken.name, rows);
}

// Whoever quantized the rest of a file chose to leave these in floats, so `auto` leaves them too.
class KeptFloats final : public RowSource {
 public:
  explicit KeptFloats(SharedRows source)
      : RowSource(source->rows(), source->columns(), source->encoding()),
        source_(std::move(source)) {}

  void read_row(int row, std::span<float> out) const override { source_->read_row(row, out); }
  void release(int first, int count) const override { source_->release(first, count); }
  const DenseMatrix* dense() const override { return source_->dense(); }
  bool dequantized() const override { return true; }

 private:
  SharedRows source_;
};

void keep_floats_among_codes(Tensors& tensors) {
  const auto has_codes = [](const auto& entry) {
    return is_quantized(entry.second.source->encoding());
  };
  if (std::ranges::none_of(tensors, has_codes)) return;
  for (auto& entry : tensors) {
    if (!has_codes(entry)) entry.second.source = std::make_shared<KeptFloats>(entry.second.source);
  }
}

}  // namespace

Translation::Translation(const File& model_file, std::string architecture)
    : file(model_file), config(nlohmann::json::object()), architecture_(std::move(architecture)) {
  for (const auto& [name, stored] : file.tensors) {
    tensors[name] = to_tensor(stored, fmt::format("{}: tensor {}", file.metadata.source(), name));
  }
  keep_floats_among_codes(tensors);
  for (int layer = layers(); layer < size("block_count"); ++layer) {
    const std::string prefix = fmt::format("blk.{}.", layer);
    std::erase_if(tensors, [&](const auto& entry) { return entry.first.starts_with(prefix); });
  }
}

std::string Translation::key(std::string_view name) const {
  return fmt::format("{}.{}", architecture_, name);
}

int Translation::size(std::string_view name) const {
  return file.metadata.required(key(name), optional_size(name));
}

// A size may be a list, with one for each layer.
std::optional<int> Translation::optional_size(std::string_view name) const {
  const std::vector<int> sizes = file.metadata.integers(key(name), {1, kLongestSide});
  if (std::ranges::adjacent_find(sizes, std::not_equal_to()) != sizes.end()) {
    file.metadata.reject(key(name), "differs from layer to layer, as it cannot in this family",
                         ErrorKind::unsupported);
  }
  return sizes.empty() ? std::nullopt : std::optional(sizes.front());
}

std::optional<int> Translation::count(std::string_view name) const {
  return file.metadata.integer(key(name), {.low = 0});
}

std::optional<double> Translation::number(std::string_view name) const {
  return file.metadata.number(key(name));
}

double Translation::required_number(std::string_view name) const {
  return file.metadata.required(key(name), number(name));
}

int Translation::layers() const {
  const Config& metadata = file.metadata;
  const std::string all_key = key("block_count");
  const int all = metadata.required(all_key, metadata.integer(all_key, {1, 1024}));
  return all - metadata.integer(key("nextn_predict_layers"), {0, all - 1}).value_or(0);
}

int Translation::head_size() const {
  const int size = optional_size("attention.key_length").value_or(width() / heads());
  // This bounds all that is worked out from the heads before any tensor is checked against them.
  if (size == 0 || std::max(heads(), kv_heads()) > kLongestSide / size) {
    file.metadata.reject(key("attention.head_count"), "does not go with the size of a head");
  }
  return size;
}

int Translation::vocabulary() const {
  const auto table = file.tensors.find("token_embd.weight");
  if (table == file.tensors.end() || table->second.shape.size() != 2) {
    fail(ErrorKind::bad_file, "{} has no matrix token_embd.weight; check that it is a whole model",
         file.metadata.source());
  }
  return static_cast<int>(table->second.shape.front());
}

bool Translation::has(std::string_view pattern) const {
  return std::ranges::any_of(
      tensors, [&](const auto& entry) { return match(pattern, entry.first).has_value(); });
}

std::vector<float> Translation::take_vector(const std::string& name) {
  const auto found = tensors.find(name);
  if (found == tensors.end() || !is_vector(found->second)) return {};
  return values_of(tensors.extract(found).mapped());
}

void Translation::rename(std::span<const Renaming> modules) {
  for (const Renaming& module : modules) {
    for (Taken& taken : take_all(tensors, module.from)) {
      put(*this, taken.match.fill(module.to), std::move(taken.tensor));
    }
  }
}

void Translation::split_rows(std::string_view pattern, std::initializer_list<Part> parts) {
  std::size_t rows = 0;
  for (const Part& part : parts) rows += part.rows;
  for (const Taken& taken : take_all(tensors, pattern)) {
    require_rows(*this, taken, rows);
    const bool vector = is_vector(taken.tensor);
    const std::vector<float> values = vector ? values_of(taken.tensor) : std::vector<float>();
    int first = 0;
    for (const Part& part : parts) {
      put(*this, taken.match.fill(part.module),
          vector ? vector_of({values.begin() + first, values.begin() + first + part.rows})
                 : tensor_of(take_rows(taken.tensor.source, first, part.rows)));
      first += part.rows;
    }
  }
}

void Translation::reorder_rows(std::string_view pattern, const std::vector<int>& order) {
  for (const Taken& taken : take_all(tensors, pattern)) {
    require_rows(*this, taken, order.size());
    if (!is_vector(taken.tensor)) {
      put(*this, taken.name, tensor_of(take_rows(taken.tensor.source, order)));
      continue;
    }
    const std::vector<float> values = values_of(taken.tensor);
    std::vector<float> reordered(values.size());
    std::ranges::transform(order, reordered.begin(), [&](int row) { return values[row]; });
    put(*this, taken.name, vector_of(std::move(reordered)));
  }
}

void Translation::unstack(std::string_view pattern, std::string_view to) {
  for (const Taken& taken : take_all(tensors, pattern)) {
    const std::vector<std::size_t>& shape = taken.tensor.shape;
    if (shape.size() != 3 || shape[0] + tensors.size() > kMaxTensors * 4) {
      fail(ErrorKind::bad_file, "{}: tensor {} is not a stack of experts' matrices",
           file.metadata.source(), taken.name);
    }
    const auto rows = static_cast<int>(shape[1]);
    for (int index = 0; std::cmp_less(index, shape[0]); ++index) {
      Match numbered = taken.match;
      numbered.numbers.push_back(std::to_string(index));
      put(*this, numbered.fill(to), tensor_of(take_rows(taken.tensor.source, index * rows, rows)));
    }
  }
}

void Translation::make_matrix(std::string_view pattern) {
  for (auto& [name, tensor] : tensors) {
    if (is_vector(tensor) && match(pattern, name)) tensor = tensor_of(tensor.source);
  }
}

void Translation::change_values(std::string_view ending,
                                const std::function<float(float)>& change) {
  for (auto& [name, tensor] : tensors) {
    if (!name.ends_with(ending) || !is_vector(tensor)) continue;
    std::vector<float> values = values_of(tensor);
    std::ranges::transform(values, values.begin(), change);
    tensor = vector_of(std::move(values));
  }
}

}  // namespace nybble::gguf
