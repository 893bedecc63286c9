#include "checkpoint/low_rank.h"

#include <cstddef>
#include <memory>
#include <mutex>
#include <span>
#include <utility>

#include "checkpoint/computed_rows.h"

namespace nybble {
namespace {

class ChangedRows final : public RowSource {
 public:
  ChangedRows(SharedRows base, Change change)
      : RowSource(base->rows(), base->columns(), Encoding::f32),
        base_(std::move(base)),
        change_(std::move(change)) {}

  void read_row(int row, std::span<float> out) const override {
    base_->read_row(row, out);
    std::vector<float> up(change_.up->columns());
    change_.up->read_row(row, up);
    const std::shared_ptr<const std::vector<float>> floats = down_floats();
    const std::size_t width = columns();
    const float* down = floats->data();
    std::size_t rank = 0;
    // Four ranks in a pass, so that `out` is loaded and stored a quarter as often.
    for (; rank + 4 <= up.size(); rank += 4, down += 4 * width) {
      const float a = up[rank];
      const float b = up[rank + 1];
      const float c = up[rank + 2];
      const float d = up[rank + 3];
      for (std::size_t k = 0; k < width; ++k) {
        out[k] += (a * down[k] + b * down[width + k]) +
                  (c * down[2 * width + k] + d * down[3 * width + k]);
      }
    }
    for (; rank < up.size(); ++rank, down += width) {
      const float a = up[rank];
      for (std::size_t k = 0; k < width; ++k) out[k] += a * down[k];
    }
  }

  void release(int first, int count) const override {
    base_->release(first, count);
    if (count != rows()) return;
    change_.up->release(0, count);
    const std::scoped_lock lock(mutex_);
    down_floats_.reset();
  }

 private:
  std::shared_ptr<const std::vector<float>> down_floats() const {
    const std::scoped_lock lock(mutex_);
    if (!down_floats_) {
      down_floats_ = std::make_shared<const std::vector<float>>(read_floats(*change_.down));
    }
    return down_floats_;
  }

  SharedRows base_;
  Change change_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const std::vector<float>> down_floats_;  // only while rows are read
};

}  // namespace

Change add_changes(const std::vector<Change>& changes) {
  if (changes.size() == 1) return changes.front();
  std::vector<SharedRows> downs;
  for (const Change& change : changes) downs.push_back(change.down);
  const SharedRows down = stack_rows(std::move(downs));
  const auto read_up = [changes](int row, std::span<float> out) {
    for (const Change& change : changes) {
      change.up->read_row(row, out.first(change.up->columns()));
      out = out.subspan(change.up->columns());
    }
  };
  return {.up = computed_rows(changes.front().up->rows(), down->rows(), read_up), .down = down};
}

SharedRows changed_rows(SharedRows base, Change change) {
  return std::make_shared<ChangedRows>(std::move(base), std::move(change));
}

}  // namespace nybble
