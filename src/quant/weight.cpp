#include "quant/weight.h"

#include <mutex>
#include <utility>

#include "base/buffer.h"
#include "base/checked.h"
#include "quant/pack.h"

namespace nybble {

struct Weight::State {
  std::string name;
  SharedRows source;
  Encoding encoding;
  std::vector<float> importance;
  SharedTransform transform;
  std::function<void(ThreadPool&)> prepare;
  bool on_disk = false;
  std::mutex mutex;  // guards the rest
  const std::byte* packed = nullptr;
  std::shared_ptr<Buffer> buffer;
  std::size_t offset = 0;  // in the buffer
};

Weight::Weight(std::string name, SharedRows source) : state_(std::make_shared<State>()) {
  state_->name = std::move(name);
  state_->encoding = source->encoding();
  state_->source = std::move(source);
}

Weight::Weight(std::string name, const DenseMatrix& source, Backing backing)
    : Weight(std::move(name), rows_of(source, std::move(backing))) {}

Weight::Weight(std::string name, const PackedMatrix& source, Backing backing)
    : Weight(std::move(name), rows_of(source, std::move(backing))) {}

const std::string& Weight::name() const { return state_->name; }
int Weight::rows() const { return state_->source->rows(); }
int Weight::columns() const { return state_->source->columns(); }
Encoding Weight::encoding() const { return state_->encoding; }
SharedRows Weight::source() const { return state_->source; }
void Weight::leave_on_disk() const { state_->on_disk = true; }
bool Weight::on_disk() const { return state_->on_disk; }

void Weight::set_source(SharedRows source) const {
  if (source->rows() != rows() || source->columns() != columns()) {
    fail(ErrorKind::invalid_argument, "tensor {} is {} x {}, and cannot become {} x {}", name(),
         rows(), columns(), source->rows(), source->columns());
  }
  set_transform({});
  state_->encoding = source->encoding();
  state_->source = std::move(source);
}

std::optional<Encoding> Weight::stored_encoding() const {
  const RowSource& source = *state_->source;
  const bool rounded = is_quantized(source.encoding()) || source.dequantized();
  if (source.packed() == nullptr && !rounded) return std::nullopt;
  return source.encoding();
}

bool Weight::is_mapped() const {
  return on_disk() || (state_->source->packed() != nullptr && stored_encoding() == encoding());
}

void Weight::set_encoding(Encoding encoding) const {
  if (encoding != state_->encoding) unpack();
  state_->encoding = encoding;
}

void Weight::set_importance(std::vector<float> importance) const {
  if (!importance.empty() && std::cmp_not_equal(importance.size(), columns())) {
    fail(ErrorKind::invalid_argument, "tensor {} has {} columns, but {} were given an importance",
         name(), columns(), importance.size());
  }
  unpack();
  state_->importance = std::move(importance);
}

void Weight::set_transform(SharedTransform transform,
                           std::function<void(ThreadPool&)> prepare) const {
  unpack();
  state_->transform = std::move(transform);
  state_->prepare = std::move(prepare);
}

SharedTransform Weight::transform() const {
  if (stored_encoding() == encoding()) return state_->source->transform();
  return is_integer(encoding()) ? state_->transform : nullptr;
}

PackedMatrix Weight::pack(ThreadPool& pool) const {
  if (on_disk()) return {encoding(), rows(), columns()};
  State& state = *state_;
  const std::scoped_lock lock(state.mutex);
  if (state.packed == nullptr && is_mapped()) {
    state.source->populate();
    state.packed = state.source->packed()->data;
  } else if (state.packed == nullptr) {
    if (!state.buffer) state.buffer = std::make_shared<Buffer>(packed_bytes());
    std::byte* out = state.buffer->data() + state.offset;
    SharedRows floats_or_codes = state.source;
    if (stored_encoding() != state.encoding && transform()) {
      if (state.prepare) state.prepare(pool);
      state.prepare = nullptr;
      floats_or_codes = encoded_rows(state.source, state.transform);
    }
    pack_matrix(state.name, *floats_or_codes, state.encoding, state.importance, pool, out);
    state.packed = out;
  }
  return {state.encoding, rows(), columns(), state.packed, transform()};
}

void Weight::allocate_together(std::span<const Weight> weights) {
  // Two models may share these weights. The second must not pack until the buffer is there.
  static std::mutex mutex;
  const std::scoped_lock whole_call(mutex);
  const auto buffer = std::make_shared<Buffer>();
  std::size_t bytes = 0;
  for (const Weight& weight : weights) {
    State& state = *weight.state_;
    const std::scoped_lock lock(state.mutex);
    if (state.buffer || weight.is_mapped()) continue;
    state.buffer = buffer;
    state.offset = bytes;
    bytes += round_up<std::size_t>(weight.packed_bytes(), 64);
  }
  *buffer = Buffer(bytes);
}

void Weight::unpack() const {
  const std::scoped_lock lock(state_->mutex);
  state_->buffer.reset();
  state_->offset = 0;
  if (std::exchange(state_->packed, nullptr) == nullptr) return;
  if (is_mapped()) state_->source->release(0, rows());
}

void Weight::drop_source() const {
  State& state = *state_;
  const std::scoped_lock lock(state.mutex);
  if (!state.buffer || state.packed == nullptr) return;
  state.source = rows_of(PackedMatrix{state.encoding, rows(), columns(), state.packed, transform()},
                         {.owner = std::move(state.buffer)});
}

void Weight::read_source_row(int row, std::span<float> out) const {
  state_->source->read_row(row, out);
}

}  // namespace nybble
