#include "checkpoint/torch/state_dict.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "base/checked.h"
#include "base/mapped_file.h"
#include "checkpoint/file_errors.h"
#include "checkpoint/torch/pickle.h"
#include "checkpoint/torch/zip.h"

namespace nybble::torch {
namespace {

using Bytes = std::span<const std::byte>;
using Kind = Pickle::Kind;
using Value = Pickle::Value;
using Storages = std::map<std::string_view, Bytes>;  // by key

struct ElementType {
  std::string_view global;
  std::string_view type;
};

// Older types have a class of storage each. Newer ones name a dtype beside an untyped storage.
constexpr auto kElementTypes = std::to_array<ElementType>({
    {"torch.FloatStorage", "F32"},
    {"torch.HalfStorage", "F16"},
    {"torch.BFloat16Storage", "BF16"},
    {"torch.DoubleStorage", "F64"},
    {"torch.ComplexFloatStorage", "C64"},
    {"torch.LongStorage", "I64"},
    {"torch.IntStorage", "I32"},
    {"torch.ShortStorage", "I16"},
    {"torch.CharStorage", "I8"},
    {"torch.ByteStorage", "U8"},
    {"torch.BoolStorage", "BOOL"},
    {"torch.storage.UntypedStorage", "U8"},
    {"torch.float8_e4m3fn", "F8_E4M3"},
    {"torch.float8_e5m2", "F8_E5M2"},
    {"torch.float8_e8m0fnu", "F8_E8M0"},
    {"torch.uint16", "U16"},
    {"torch.uint32", "U32"},
    {"torch.uint64", "U64"},
});

constexpr std::string_view kTensor = "torch._utils._rebuild_tensor";  // and its _v2 and _v3
constexpr std::string_view kTensorWithType = "torch._utils._rebuild_tensor_v3";
constexpr std::string_view kParameter = "torch._utils._rebuild_parameter";  // and its _with_state
constexpr std::string_view kSubclass = "torch._tensor._rebuild_from_type";  // and its _v2

std::vector<std::string_view> allowed_globals() {
  std::vector<std::string_view> names = {"collections.OrderedDict",
                                         "_codecs.encode",  // how protocol 2 writes bytes
                                         "torch.Size",
                                         "torch.device",
                                         "torch.Tensor",
                                         "torch.nn.parameter.Parameter",
                                         kTensor,
                                         "torch._utils._rebuild_tensor_v2",
                                         kTensorWithType,
                                         kParameter,
                                         "torch._utils._rebuild_parameter_with_state",
                                         kSubclass,
                                         "torch._tensor._rebuild_from_type_v2"};
  for (const ElementType& element : kElementTypes) names.push_back(element.global);
  return names;
}

// The older format's first pickle is this number.
constexpr std::string_view kLegacyMagic = "\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19";

// Expanded tensors, such as position ids, may take this much more than the file has.
constexpr std::size_t kSpareCopyBytes = std::size_t{64} << 20;

// Typed access to the items of a value.
class Operands {
 public:
  Operands(const Value& value, std::string_view file) : value_(value), file_(file) {}

  const Value& at(std::size_t index, Kind kind) const {
    if (index >= value_.items.size() || value_.items[index]->kind != kind) reject();
    return *value_.items[index];
  }

  std::size_t count(std::size_t index) const {
    const std::int64_t value = at(index, Kind::integer).integer;
    if (value < 0) reject();
    return static_cast<std::size_t>(value);
  }

  std::vector<std::size_t> counts(std::size_t index) const {
    const Value& list = at(index, Kind::sequence);
    if (list.items.size() > kMaxDimensions) {
      fail_as_damaged(file_, fmt::format("a tensor has over {} dimensions", kMaxDimensions));
    }
    std::vector<std::size_t> values(list.items.size());
    for (std::size_t item = 0; item < values.size(); ++item) {
      values[item] = Operands(list, file_).count(item);
    }
    return values;
  }

  std::string_view element_type(std::size_t index) const {
    const auto found =
        std::ranges::find(kElementTypes, at(index, Kind::global).text, &ElementType::global);
    if (found == kElementTypes.end()) reject();
    return found->type;
  }

  [[noreturn]] void reject() const {
    fail_as_damaged(file_, "its pickle does not describe a tensor as PyTorch does");
  }

 private:
  const Value& value_;
  std::string_view file_;
};

// ("storage", its class, its key, its device, its length), and in the older format a view.
struct StorageReference {
  StorageReference(const Value& value, std::string_view file) {
    const Operands operands(value, file);
    if (operands.at(0, Kind::text).text != "storage") operands.reject();
    type = operands.element_type(1);
    key = operands.at(2, Kind::text).text;
    if (key.size() > kMaxNameBytes) operands.reject();
    bytes = checked_multiply(operands.count(4), element_bytes(type), file);
    if (value.items.size() > 5 && value.items[5]->kind != Kind::other) {
      first = checked_multiply(Operands(operands.at(5, Kind::sequence), file).count(1),
                               element_bytes(type), file);
    }
  }

  std::string_view type;
  std::string_view key;
  std::size_t bytes = 0;
  std::size_t first = 0;  // the view's first byte
};

// Trainers keep the state dict under one of these keys, beside their own state. Null if none has
// it.
const Value* nested_state_dict(const Value& root) {
  if (root.kind != Kind::dictionary) return nullptr;
  for (const std::string_view key : {"state_dict", "model_state_dict", "model", "module"}) {
    for (std::size_t index = 0; index < root.items.size(); index += 2) {
      const Value& name = *root.items[index];
      const Value& inner = *root.items[index + 1];
      if (name.kind == Kind::text && name.text == key && inner.kind == Kind::dictionary)
        return &inner;
    }
  }
  return nullptr;
}

bool is_contiguous(std::span<const std::size_t> shape, std::span<const std::size_t> strides) {
  std::size_t expected = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != expected) return false;
    expected *= shape[axis];
  }
  return true;
}

// Appends the elements in row-major order. Strides count elements of `size` bytes.
void gather(const std::byte* from, std::span<const std::size_t> shape,
            std::span<const std::size_t> strides, std::size_t size, std::byte*& to) {
  if (shape.empty()) {
    to = std::copy_n(from, size, to);
    return;
  }
  for (std::size_t index = 0; index < shape.front(); ++index) {
    gather(from + index * strides.front() * size, shape.subspan(1), strides.subspan(1), size, to);
  }
}

class TensorReader {
 public:
  TensorReader(Storages storages, const std::string& file, std::size_t file_bytes,
               const Weight::Backing& backing)
      : storages_(std::move(storages)),
        file_(file),
        backing_(backing),
        copy_budget_(file_bytes + kSpareCopyBytes) {}

  Tensors read_all(const Value& root) {
    const Value* nested = nested_state_dict(root);
    const Value& dictionary = nested != nullptr ? *nested : root;
    Tensors tensors;
    const std::size_t entries =
        dictionary.kind == Kind::dictionary ? dictionary.items.size() / 2 : 0;
    if (entries > kMaxTensors) {
      fail(ErrorKind::unsupported, "{} has {} entries, but Nybble reads at most {}", file_, entries,
           kMaxTensors);
    }
    for (std::size_t index = 0; index < entries; ++index) {
      const Value& value = *dictionary.items[2 * index + 1];
      if (value.kind != Kind::call || !value.text.starts_with("torch._")) continue;
      const std::string_view name = Operands(dictionary, file_).at(2 * index, Kind::text).text;
      if (name.size() > kMaxNameBytes) {
        fail_as_damaged(file_, fmt::format("a tensor's name has over {} bytes", kMaxNameBytes));
      }
      tensors.insert_or_assign(std::string(name), read(name, value));
    }
    if (tensors.empty()) {
      fail(ErrorKind::bad_file, "{} holds no dictionary of tensors; name a model's weights", file_);
    }
    return tensors;
  }

 private:
  // A parameter wraps a tensor's call. A tensor with attributes names the call, then its arguments.
  Tensor read(std::string_view name, const Value& value) {
    const Value& call =
        value.text.starts_with(kParameter) ? Operands(value, file_).at(0, Kind::call) : value;
    const Operands operands(call, file_);
    if (!call.text.starts_with(kSubclass)) return rebuild(name, call.text, operands);
    return rebuild(name, operands.at(0, Kind::global).text,
                   {operands.at(2, Kind::sequence), file_});
  }

  // The arguments are the storage, an offset, the shape, the strides, two for gradients and a
  // dtype.
  Tensor rebuild(std::string_view name, std::string_view function, const Operands& arguments) {
    if (!function.starts_with(kTensor)) arguments.reject();
    const StorageReference storage(arguments.at(0, Kind::persistent), file_);
    Tensor tensor{
        .type = std::string(function == kTensorWithType ? arguments.element_type(6) : storage.type),
        .shape = arguments.counts(2),
        .backing = backing_};
    const std::vector<std::size_t> strides = arguments.counts(3);
    if (strides.size() != tensor.shape.size()) arguments.reject();

    const std::string what = fmt::format("{}: {}", file_, name);
    const std::size_t size = element_bytes(tensor.type);
    const std::size_t bytes = checked_multiply(element_count(tensor.shape, what), size, what);
    if (bytes == 0) return tensor;
    std::size_t reach = 1;  // in elements, from the first to past the last
    for (std::size_t axis = 0; axis < strides.size(); ++axis) {
      reach =
          checked_add(reach, checked_multiply(tensor.shape[axis] - 1, strides[axis], what), what);
    }
    const std::size_t first =
        checked_add(storage.first, checked_multiply(arguments.count(1), size, what), what);
    const std::size_t end = checked_add(first, checked_multiply(reach, size, what), what);
    const auto stored = storages_.find(storage.key);
    if (stored == storages_.end() || end > stored->second.size()) {
      fail_as_damaged(file_, fmt::format("it lacks data of tensor {}", name));
    }
    tensor.bytes = stored->second.subspan(first, end - first);
    if (!is_contiguous(tensor.shape, strides)) make_contiguous(tensor, strides, bytes);
    return tensor;
  }

  void make_contiguous(Tensor& tensor, std::span<const std::size_t> strides, std::size_t bytes) {
    if (bytes > copy_budget_) {
      fail(ErrorKind::unsupported,
           "{} has tensors that expand to far more than it stores; load it in PyTorch and save "
           "contiguous ones",
           file_);
    }
    copy_budget_ -= bytes;
    const auto copy = std::make_shared<std::vector<std::byte>>(bytes);
    std::byte* to = copy->data();
    gather(tensor.bytes.data(), tensor.shape, strides, element_bytes(tensor.type), to);
    if (backing_.file != nullptr) backing_.file->release(tensor.bytes);
    tensor.bytes = *copy;
    tensor.backing = {.owner = copy};
  }

  Storages storages_;
  const std::string& file_;
  const Weight::Backing& backing_;
  std::size_t copy_budget_;
};

// One folder holds data.pkl, and each storage as data/<key>.
Tensors parse_archive(Bytes bytes, const std::string& file, const Weight::Backing& backing) {
  Storages storages;
  Bytes pickled;
  for (const auto& [path, member] : read_zip(bytes, file)) {
    const std::string_view name = path.substr(path.find('/') + 1);
    if (name == "data.pkl") pickled = member;
    if (name.starts_with("data/")) storages[name.substr(name.find('/') + 1)] = member;
    if (name == "byteorder" && as_text(member) != "little") {
      fail(ErrorKind::unsupported,
           "{} was saved on a big-endian machine; load it in PyTorch and save it again", file);
    }
  }
  if (pickled.empty()) fail_as_foreign(file, bytes, "PyTorch");
  const std::string pickle_name = "the pickle in " + file;
  Cursor cursor(pickled, pickle_name);
  const Pickle pickle(cursor, allowed_globals());
  return TensorReader(std::move(storages), file, bytes.size(), backing).read_all(pickle.root());
}

// Five pickles: the magic number, a version, facts about the machine, the object and the keys of
// its storages. Then each storage, in that order and little-endian, after its count of elements.
Tensors parse_legacy(Bytes bytes, const std::string& file, const Weight::Backing& backing) {
  Cursor cursor(bytes, file);
  for (int skipped = 0; skipped < 3; ++skipped) const Pickle preamble(cursor, {});
  const Pickle object(cursor, allowed_globals());
  const Pickle keys(cursor, {});

  std::map<std::string_view, std::size_t> sizes;
  for (const Value& value : object.values()) {
    if (value.kind != Kind::persistent) continue;
    const StorageReference storage(value, file);
    sizes.emplace(storage.key, storage.bytes);
  }
  Storages storages;
  for (std::size_t index = 0; index < keys.root().items.size(); ++index) {
    const auto size = sizes.find(Operands(keys.root(), file).at(index, Kind::text).text);
    if (size == sizes.end()) fail_as_damaged(file, "it lists a storage that no tensor has");
    cursor.take(sizeof(std::int64_t));
    storages[size->first] = cursor.take(size->second);
  }
  return TensorReader(std::move(storages), file, bytes.size(), backing).read_all(object.root());
}

}  // namespace

Tensors parse_state_dict(Bytes bytes, const std::string& file, const Weight::Backing& backing) {
  constexpr std::size_t kOpeningBytes = 23;  // a protocol, a frame and the magic number
  if (bytes.size() < kOpeningBytes) fail_as_short(file, bytes.size(), kOpeningBytes);
  const std::string_view opening = as_text(bytes.first(kOpeningBytes));
  if (opening.starts_with(kZipMagic)) return parse_archive(bytes, file, backing);
  if (opening.find(kLegacyMagic) == std::string_view::npos) fail_as_foreign(file, bytes, "PyTorch");
  return parse_legacy(bytes, file, backing);
}

Tensors read_state_dict(const std::filesystem::path& path) {
  const auto mapped = std::make_shared<const MappedFile>(path);
  return parse_state_dict(mapped->bytes(), path.string(), {.owner = mapped, .file = mapped.get()});
}

}  // namespace nybble::torch
