#include "backends/openvino/executor.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "base/checked.h"
#include "base/error.h"
#include "base/half.h"
#include "graph/row_error.h"
#include "graph/slices.h"

namespace nybble::openvino {
namespace {

// Added to a score that must not count. It is finite in f16, which the devices compute in.
constexpr float kHidden = -kMaxHalf;

// The rows of one sequence in one pass of the body.
struct Piece {
  const BatchSequence* sequence = nullptr;
  int batch_row = 0;
  int pass_row = 0;
  int rows = 0;
  int cached = 0;
};

int first_seen(int slot, int window) { return window > 0 ? std::max(0, slot + 1 - window) : 0; }

// For each column of a head. Those that do not turn keep the sine of 0 that their buffer began
// with.
void write_angles(const Rotary& rotary, const RowPlace& place, std::span<float> cosines,
                  std::span<float> sines) {
  const int pairs = rotary.pairs();
  const int distance = rotary.distance();
  // Spread in place: no pair's columns lie beyond where its own angle waits.
  rotary.angles(place, cosines.subspan(pairs, pairs), sines.subspan(pairs, pairs));
  for (int i = 0; i < pairs; ++i) {
    const int first = rotary.first_column(i);
    const float sine = sines[pairs + i];
    cosines[first] = cosines[first + distance] = cosines[pairs + i];
    sines[first] = -sine;
    sines[first + distance] = sine;
  }
  std::ranges::fill(cosines.subspan(2 * pairs), 1.0F);
}

// The index of the first of `sizes` that takes so many rows and slots, and its sizes for them.
std::pair<std::size_t, Sizes> fit(const std::vector<Sizes>& sizes, Sizes wanted) {
  if (sizes.front().rows == 0) return {0, wanted};
  const auto found = std::ranges::find_if(
      sizes, [&](Sizes size) { return size.rows >= wanted.rows && size.past >= wanted.past; });
  if (found == sizes.end()) fail(ErrorKind::internal, "a step is beyond the executor's limits");
  return {found - sizes.begin(), *found};
}

// A buffer of floats for each port that the host feeds.
template <typename Storage>
struct Inputs {
  Inputs(const Ports& ports, const Shapes& shapes, const Limits& limits) {
    const std::size_t chunk = shapes.chunk;
    const auto add = [&](std::vector<Storage>& list, std::size_t floats) {
      list.emplace_back(floats * sizeof(float));
      bytes += floats * sizeof(float);
    };
    for (const auto& port : ports.embeddings) add(embeddings, chunk * port.op.table.columns());
    for (const auto& port : ports.angles) {
      add(cosines, chunk * port.op.head_size);
      add(sines, chunk * port.op.head_size);
    }
    const std::size_t scores = chunk * (std::size_t{kPageTokens} * shapes.frames + chunk);
    for (std::size_t i = 0; i < ports.masks.size(); ++i) add(masks, scores);
    if (!ports.offsets.empty()) add(offsets, scores);
    for (const auto& port : ports.givens) add(givens, chunk * port.op.width);
    for (std::size_t i = 0; i < ports.mutual_masks.size(); ++i) add(mutual_masks, chunk * chunk);
    for (const auto& port : ports.picks) {
      add(picks, round_up<std::size_t>(limits.picked_rows, shapes.head_chunk) * port.width);
    }
  }

  std::vector<Storage> embeddings, givens, mutual_masks, cosines, sines, masks, offsets, picks;
  std::size_t bytes = 0;
};

class OpenvinoExecutor final : public Executor {
 public:
  OpenvinoExecutor(Program program, Frames frames)
      : frames_(std::move(frames)),
        inputs_(program.ports, program.shapes, program.limits),
        program_(std::move(program)) {}

  const CompileReport& report() const { return program_.report; }
  Limits limits() const override { return program_.limits; }

  // Sequences share a pass, and so one reading of the weights, while their rows and pages fit.
  void run(const Batch& batch, std::span<float> logits) override {
    const Shapes& shapes = program_.shapes;
    pieces_.clear();
    pages_.clear();
    for (const BatchSequence& sequence : batch.sequences) {
      for (int done = 0; done < sequence.rows;) {
        const int cached = sequence.cached + done;
        const int begin = first_seen(cached, shapes.reach) / kPageTokens;
        const auto pages =
            sequence.pages[CachePool::full].subspan(begin, divide_up(cached, kPageTokens) - begin);
        if (!pieces_.empty() && std::ssize(pages_) + std::ssize(pages) > shapes.frames) {
          run_body(batch);
        }
        const int rows = std::min(sequence.rows - done, shapes.chunk - pass_rows());
        pieces_.push_back({&sequence, sequence.first_row + done, pass_rows(), rows, cached});
        pages_.insert(pages_.end(), pages.begin(), pages.end());
        done += rows;
        if (pass_rows() == shapes.chunk) run_body(batch);
      }
    }
    if (!pieces_.empty()) run_body(batch);
    run_head(static_cast<int>(batch.picked.size()), logits);
    if (!program_.ports.planes.empty()) check_logits(batch, logits);  // encoders check their own
  }

  void copy_page(CachePool /*pool*/, PageId from, PageId to, int count) override {
    frames_.copy_page(from, to, count);
  }

  void read_state(int state, const Slice& slice, StateRows out) const override {
    frames_.read(2 * state, slice, out.keys);
    frames_.read(2 * state + 1, slice, out.values);
  }

  void write_state(int state, const Slice& slice, ConstStateRows in) override {
    frames_.write(2 * state, slice, in.keys);
    frames_.write(2 * state + 1, slice, in.values);
  }

 private:
  int pass_rows() const {
    return pieces_.empty() ? 0 : pieces_.back().pass_row + pieces_.back().rows;
  }

  // Runs pieces_, whose past is in pages_, and clears both.
  void run_body(const Batch& batch) {
    std::ranges::sort(pages_);
    pages_.erase(std::unique(pages_.begin(), pages_.end()), pages_.end());
    const int fewest = program_.ports.planes.empty() ? 0 : 1;  // a tensor is never empty
    const int frames = fewest * std::max(1, static_cast<int>(pages_.size()));
    const auto [index, sizes] = fit(program_.shapes.bodies, {pass_rows(), frames * kPageTokens});
    frames_.bring_to_front(pages_, sizes.past / kPageTokens);

    CompiledGraph& graph = program_.bodies[index];
    feed_embeddings(graph, sizes, batch);
    feed_givens(graph, sizes, batch);
    feed_mutual_masks(graph, sizes, batch);
    feed_angles(graph, sizes, batch);
    feed_masks(graph, sizes);
    if (!program_.ports.offsets.empty()) feed_offsets(graph, sizes);
    for (int plane = 0; plane < std::ssize(program_.ports.planes); ++plane) {
      const StateSpec& spec = frames_.spec(plane);
      graph.bind(program_.ports.planes[plane].past, frames_.element(),
                 {1, sizes.past, spec.heads, spec.head_size}, frames_.data(plane));
    }
    graph.run();
    check_state(graph);
    keep_state(graph);
    keep_picked(graph, batch);
    pieces_.clear();
    pages_.clear();
  }

  void feed_embeddings(CompiledGraph& graph, Sizes sizes, const Batch& batch) {
    for (std::size_t i = 0; i < program_.tables.size(); ++i) {
      const Ports::Embedding& port = program_.ports.embeddings[i];
      const PackedMatrix& table = program_.tables[i];
      const std::size_t width = table.columns;
      auto* const rows = inputs_.embeddings[i].as<float>();
      for (int r = 0; r < pass_rows(); ++r) {
        const int row = pieces_.front().batch_row + r;
        const std::span<float> out(rows + r * width, width);
        if (port.op.index == Embed::Index::position) {
          embed_row(port.op, table, batch.positions[row], out);
        } else if (!batch.spliced.empty() && batch.spliced[row] != nullptr) {
          std::copy_n(batch.spliced[row], width, out.begin());
        } else {
          embed_row(port.op, table, batch.tokens[row], out);
        }
      }
      // Padding repeats a row: zeros would make a norm divide by an epsilon too small for f16.
      for (int r = pass_rows(); r < sizes.rows; ++r) std::copy_n(rows, width, rows + r * width);
      graph.bind(port.rows, c::Element::f32, {1, sizes.rows, table.columns}, rows);
    }
  }

  void feed_givens(CompiledGraph& graph, Sizes sizes, const Batch& batch) {
    for (std::size_t i = 0; i < program_.ports.givens.size(); ++i) {
      const Ports::Given& port = program_.ports.givens[i];
      auto* const rows = inputs_.givens[i].as<float>();
      for (int r = 0; r < sizes.rows; ++r) {
        const int row = pieces_.front().batch_row + (r < pass_rows() ? r : 0);
        std::copy_n(batch.inputs[row] + port.op.first, port.op.width,
                    rows + static_cast<std::size_t>(r) * port.op.width);
      }
      graph.bind(port.rows, c::Element::f32, {1, sizes.rows, port.op.width}, rows);
    }
  }

  // A graph that has these takes a whole batch in one pass.
  void feed_mutual_masks(CompiledGraph& graph, Sizes sizes, const Batch& batch) {
    const std::int64_t width = sizes.rows;
    for (std::size_t i = 0; i < program_.ports.mutual_masks.size(); ++i) {
      const Ports::MutualMask& port = program_.ports.mutual_masks[i];
      auto* const mask = inputs_.mutual_masks[i].as<float>();
      std::fill_n(mask, width * width, kHidden);
      for_windows(port.op, batch, [&](const Window& window) {
        for (int r = window.first_row; r < window.first_row + window.rows; ++r) {
          std::fill_n(mask + r * width + window.first_key, window.keys, 0.0F);
        }
      });
      for (int r = pass_rows(); r < sizes.rows; ++r) mask[r * width + r] = 0;
      graph.bind(port.scores, c::Element::f32, {1, 1, width, width}, mask);
    }
  }

  void feed_angles(CompiledGraph& graph, Sizes sizes, const Batch& batch) {
    for (std::size_t i = 0; i < program_.ports.angles.size(); ++i) {
      const Ports::Angles& port = program_.ports.angles[i];
      const int size = port.op.head_size;
      auto* const cosines = inputs_.cosines[i].as<float>();
      auto* const sines = inputs_.sines[i].as<float>();
      for (const Piece& piece : pieces_) {
        for (int r = 0; r < piece.rows; ++r) {
          const int offset = (piece.pass_row + r) * size;
          write_angles(port.op.rotary, batch.place(*piece.sequence, piece.batch_row + r),
                       std::span(cosines + offset, size), std::span(sines + offset, size));
        }
      }
      graph.bind(port.cosines, c::Element::f32, {1, sizes.rows, 1, size}, cosines);
      graph.bind(port.sines, c::Element::f32, {1, sizes.rows, 1, size}, sines);
    }
  }

  void feed_masks(CompiledGraph& graph, Sizes sizes) {
    const std::int64_t width = sizes.past + sizes.rows;
    for (std::size_t i = 0; i < program_.ports.masks.size(); ++i) {
      const Ports::Mask& port = program_.ports.masks[i];
      auto* const mask = inputs_.masks[i].as<float>();
      std::fill_n(mask, sizes.rows * width, kHidden);
      for (const Piece& piece : pieces_) {
        for (int r = 0; r < piece.rows; ++r) {
          float* const row = mask + (piece.pass_row + r) * width;
          const int first = first_seen(piece.cached + r, port.window);
          for_slices(*piece.sequence, first, piece.cached, [&](const Slice& slice, int /*slot*/) {
            const int column = frames_.frame_of(slice.page) * kPageTokens + slice.first;
            std::fill_n(row + column, slice.count, 0.0F);
          });
          float* const own = row + sizes.past + piece.pass_row;
          const int end = std::max(r + 1, piece.sequence->two_way - piece.cached);
          std::fill(own + std::max(0, first - piece.cached), own + end, 0.0F);
        }
      }
      for (int r = pass_rows(); r < sizes.rows; ++r) mask[r * width + sizes.past + r] = 0;
      graph.bind(port.scores, c::Element::f32, {1, 1, sizes.rows, width}, mask);
    }
  }

  // Zero for the slots of other sequences, which the mask hides.
  void feed_offsets(CompiledGraph& graph, Sizes sizes) {
    const std::int64_t width = sizes.past + sizes.rows;
    auto* const offsets = inputs_.offsets.front().as<float>();
    std::fill_n(offsets, sizes.rows * width, 0.0F);
    for (const Piece& piece : pieces_) {
      const int first = first_seen(piece.cached, program_.shapes.reach);
      for (int r = 0; r < piece.rows; ++r) {
        float* const row = offsets + (piece.pass_row + r) * width;
        const auto count_up = [&](int column, int count, int slot) {
          std::iota(row + column, row + column + count,
                    static_cast<float>(slot - piece.cached - r));
        };
        for_slices(*piece.sequence, first, piece.cached, [&](const Slice& slice, int slot) {
          count_up(frames_.frame_of(slice.page) * kPageTokens + slice.first, slice.count, slot);
        });
        count_up(sizes.past + piece.pass_row, piece.rows, piece.cached);
      }
    }
    graph.bind(program_.ports.offsets, c::Element::f32, {1, 1, sizes.rows, width}, offsets);
  }

  [[noreturn]] void fail_row(int row, std::string_view part) const {
    throw RowError(row, fmt::format("{} computed values that are not finite on {}; the model "
                                    "overflows f16 and needs the device cpu, or its weights or "
                                    "config are damaged",
                                    part, target_name(program_.target)));
  }

  // Layer by layer, since a bad row spoils the later layers of all the rows in its pass.
  void check_state(const CompiledGraph& graph) const {
    for (int plane = 0; plane < std::ssize(program_.ports.planes); ++plane) {
      const std::size_t stride = frames_.slot_bytes(plane);
      const std::byte* rows =
          graph.output(program_.ports.planes[plane].added, pass_rows() * stride);
      for (int row = 0; row < pass_rows(); ++row) {
        if (all_finite({rows + row * stride, stride}, frames_.element())) continue;
        fail_row(pieces_.front().batch_row + row, fmt::format("layer {}", plane / 2));
      }
    }
  }

  void check_logits(const Batch& batch, std::span<const float> logits) const {
    const std::size_t width = program_.ports.logit_width;
    for (std::size_t index = 0; index < batch.picked.size(); ++index) {
      if (all_finite(std::as_bytes(logits.subspan(index * width, width)), c::Element::f32))
        continue;
      fail_row(batch.picked[index], "the last layer or the output head");
    }
  }

  void keep_state(const CompiledGraph& graph) {
    for (int plane = 0; plane < std::ssize(program_.ports.planes); ++plane) {
      const std::size_t stride = frames_.slot_bytes(plane);
      const std::byte* rows =
          graph.output(program_.ports.planes[plane].added, pass_rows() * stride);
      for (const Piece& piece : pieces_) {
        for_slices(*piece.sequence, piece.cached, piece.cached + piece.rows,
                   [&](const Slice& slice, int slot) {
                     const int row = piece.pass_row + slot - piece.cached;
                     frames_.store(plane, slice, rows + row * stride);
                   });
      }
    }
  }

  void keep_picked(const CompiledGraph& graph, const Batch& batch) {
    const int first = pieces_.front().batch_row;
    const auto begin = std::ranges::lower_bound(batch.picked, first);
    const auto end = std::ranges::lower_bound(batch.picked, first + pass_rows());
    for (std::size_t i = 0; i < program_.ports.picks.size() && begin != end; ++i) {
      const Ports::Pick& port = program_.ports.picks[i];
      const std::size_t stride = port.width * sizeof(float);
      const std::byte* rows = graph.output(port.from_body, pass_rows() * stride);
      for (auto row = begin; row != end; ++row) {
        std::memcpy(inputs_.picks[i].data() + (row - batch.picked.begin()) * stride,
                    rows + (*row - first) * stride, stride);
      }
    }
  }

  void run_head(int picked, std::span<float> logits) {
    const Ports& ports = program_.ports;
    for (std::size_t done = 0; std::cmp_less(done, picked); done += program_.shapes.head_chunk) {
      const int rows = std::min(picked - static_cast<int>(done), program_.shapes.head_chunk);
      const auto [index, sizes] = fit(program_.shapes.heads, {rows, 0});
      CompiledGraph& graph = program_.heads[index];
      for (std::size_t i = 0; i < ports.picks.size(); ++i) {
        const int width = ports.picks[i].width;
        graph.bind(ports.picks[i].to_head, c::Element::f32, {1, sizes.rows, width},
                   inputs_.picks[i].as<float>() + done * width);
      }
      graph.run();
      const std::size_t size = sizeof(float) * rows * ports.logit_width;
      std::memcpy(&logits[done * ports.logit_width], graph.output(ports.logits, size), size);
    }
  }

  // The graphs point into the first two, so they go first.
  Frames frames_;
  Inputs<Buffer> inputs_;
  Program program_;
  std::vector<Piece> pieces_;
  std::vector<PageId> pages_;
};

}  // namespace

std::size_t input_bytes(const Ports& ports, const Shapes& shapes, const Limits& limits) {
  return Inputs<std::size_t>(ports, shapes, limits).bytes;
}

std::unique_ptr<Executor> make_executor(Program program, Frames frames) {
  return std::make_unique<OpenvinoExecutor>(std::move(program), std::move(frames));
}

const CompileReport* compile_report(const Executor& executor) {
  const auto* ours = dynamic_cast<const OpenvinoExecutor*>(&executor);
  return ours != nullptr ? &ours->report() : nullptr;
}

}  // namespace nybble::openvino
