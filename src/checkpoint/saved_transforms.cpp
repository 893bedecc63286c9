#include "checkpoint/saved_transforms.h"

#include <cstring>
#include <memory>
#include <optional>
#include <utility>

#include "base/error.h"
#include "quant/input_transform.h"

namespace nybble {
namespace {

std::string order_name(const std::string& owner) { return owner + ".input_order"; }
std::string scales_name(const std::string& owner) { return owner + ".input_scales"; }

}  // namespace

TransformWriter::TransformWriter(std::span<const Weight> matrices) {
  for (const Weight& matrix : matrices) {
    SharedTransform transform = matrix.transform();
    if (transform && owners_.try_emplace(transform.get(), matrix.name()).second) {
      transforms_.push_back(std::move(transform));
    }
  }
}

std::string TransformWriter::fields(const Weight& matrix) const {
  const SharedTransform transform = matrix.transform();
  if (!transform) return "";
  const std::string& owner = owners_.at(transform.get());
  std::string steps;
  if (!transform->order.empty()) steps += fmt::format(R"("order":"{}",)", order_name(owner));
  if (!transform->scales.empty()) steps += fmt::format(R"("scales":"{}",)", scales_name(owner));
  return fmt::format(R"(,"transform":{{{}"hadamard":{}}})", steps, transform->hadamard);
}

std::vector<HeaderEntry> TransformWriter::entries() const {
  std::vector<HeaderEntry> entries;
  const auto add = [&](std::string name, const char* type, std::size_t count) {
    if (count == 0) return;
    entries.push_back(
        {.name = std::move(name), .type = type, .shape = {count}, .bytes = 4 * count});
  };
  for (const SharedTransform& transform : transforms_) {
    add(order_name(owners_.at(transform.get())), "I32", transform->order.size());
    add(scales_name(owners_.at(transform.get())), "F32", transform->scales.size());
  }
  return entries;
}

void TransformWriter::write(const std::function<void(std::span<const std::byte>)>& sink) const {
  for (const SharedTransform& transform : transforms_) {
    sink(std::as_bytes(std::span(transform->order)));
    sink(std::as_bytes(std::span(transform->scales)));
  }
}

template <typename T>
std::vector<T> TransformReader::values(const Config& settings, std::string_view key,
                                       std::string_view type) {
  const std::optional<std::string> name = settings.text(key);
  if (!name) return {};
  const auto found = tensors_.find(*name);
  if (found == tensors_.end() || found->second.type != type || found->second.bytes.empty()) {
    settings.reject(key, fmt::format("names {}, which is no {} tensor of the file", *name, type));
  }
  Tensor& tensor = found->second;
  tensor.optional = true;  // no family asks for it
  std::vector<T> values(tensor.bytes.size() / sizeof(T));
  std::memcpy(values.data(), tensor.bytes.data(), values.size() * sizeof(T));
  return values;
}

SharedTransform TransformReader::read(const Config& entry, Encoding encoding, int columns) {
  if (!entry.has("transform")) return nullptr;
  if (!is_integer(encoding)) entry.reject("transform", "is only for integer encodings");
  const Config settings = entry.section("transform");
  SharedTransform& known = known_[fmt::format("{} {}", columns, settings.json_text())];
  if (known) return known;
  for (const std::string& key : settings.keys()) {
    if (key == "order" || key == "scales" || key == "hadamard") continue;
    settings.reject(key, "is a step that this Nybble lacks; update Nybble", ErrorKind::unsupported);
  }
  InputTransform transform{.order = values<int>(settings, "order", "I32"),
                           .scales = values<float>(settings, "scales", "F32"),
                           .hadamard = settings.flag("hadamard").value_or(false)};
  if (!transform.fits(columns)) {
    entry.reject("transform",
                 fmt::format("needs an order of {} columns and a positive scale for each; convert "
                             "the original model again",
                             columns));
  }
  return known = std::make_shared<InputTransform>(std::move(transform));
}

}  // namespace nybble
