#include "engine/placement/staged_executor.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/checked.h"
#include "base/error.h"
#include "graph/row_error.h"
#include "graph/slices.h"

namespace nybble::placement {

StagedExecutor::StagedExecutor(std::vector<Stage> stages, Route route,
                               std::optional<HandOver> handover)
    : limits_(stages.front().executor->limits()),
      has_peers_(stages.size() > 1 && route.speeds.empty()),
      compacts_(!has_peers_ && stages.front().executor->compacts()),
      route_(std::move(route)),
      handover_(std::move(handover)) {
  sides_.reserve(kMostStages);
  for (Stage& stage : stages) {
    sides_.push_back(has_peers_ || sides_.empty()
                         ? Side{std::move(stage),
                                std::vector<int>(has_peers_ ? limits_.pages[CachePool::full] : 0)}
                         : mirror_side(std::move(stage)));
  }
  chosen_.reserve(limits_.sequences);
  work_.reserve(limits_.sequences);
  sequences_.reserve(limits_.sequences);
  picked_.reserve(limits_.picked_rows);
  transfers_.reserve(divide_up(limits_.context, kPageTokens));
}

StagedExecutor::Side StagedExecutor::mirror_side(Stage stage) const {
  auto mirror = std::make_unique<CacheMirror>(limits_, stage.executor->limits());
  return {std::move(stage), {}, std::move(mirror)};
}

void StagedExecutor::offer(std::vector<Stage> stages, Route route) {
  for (Stage& stage : stages) offered_sides_.push_back(mirror_side(std::move(stage)));
  offered_route_ = std::move(route);
  offered_ = true;
}

void StagedExecutor::accept_offer() {
  if (!offered_) return;
  offered_ = false;
  std::ranges::move(offered_sides_, std::back_inserter(sides_));
  route_ = std::move(offered_route_);
}

void StagedExecutor::run(const Batch& batch, std::span<float> logits) {
  accept_offer();
  ++activity_;
  try {
    run_sides(batch, logits);
  } catch (const Error& error) {
    ++activity_;
    if (error.kind() != ErrorKind::device || route_.speeds.empty()) throw;
    fall_back();
    fail(ErrorKind::device, "{}; from now on this model runs on cpu, so try again", error.what());
  } catch (...) {
    ++activity_;
    throw;
  }
  ++activity_;
}

void StagedExecutor::fall_back() {
  route_ = {};
  fell_back_ = true;
}

void StagedExecutor::run_sides(const Batch& batch, std::span<float> logits) {
  const auto decoding = static_cast<int>(std::ranges::count_if(
      batch.sequences, [&](const BatchSequence& each) { return is_decoding(each); }));
  chosen_.clear();
  work_.clear();
  for (const Side& side : sides_) {
    if (side.mirror) side.mirror->begin_step();
  }
  for (const BatchSequence& sequence : batch.sequences) {
    int side = choose_side(sequence, decoding);
    if (sides_[side].mirror && !sides_[side].mirror->reserve(sequence)) side = 0;
    chosen_.push_back(side);
    work_.push_back({sides_[side].device, fetch_missing(side, sequence)});
  }
  // Neighbours on one side run together. The scheduler puts decodes first, so parts are few.
  for (std::size_t begin = 0, end = 0; begin < chosen_.size(); begin = end) {
    while (end < chosen_.size() && chosen_[end] == chosen_[begin]) ++end;
    try {
      run_or_fall_back(batch, begin, end, logits);
    } catch (const RowError& error) {
      throw RowError(batch.sequences[begin].first_row + error.row(), error.what());
    }
  }
}

// Values that overflow an accelerator's f16 may fit the CPU's f32. If they do, the model is one
// that the accelerator cannot compute. If not, the fault is the request's, and the route stays.
void StagedExecutor::run_or_fall_back(const Batch& batch, std::size_t begin, std::size_t end,
                                      std::span<float> logits) {
  try {
    run_part(batch, begin, end, logits);
  } catch (const RowError&) {
    if (!sides_[chosen_[begin]].mirror) throw;
    for (std::size_t index = begin; index < end; ++index) {
      chosen_[index] = 0;
      work_[index].device = sides_.front().device;
    }
    run_part(batch, begin, end, logits);
    fall_back();
  }
}

// A caller that picks its own tokens sends each as the one new row of a prompt. Guesses follow as
// further rows, which all want logits.
bool StagedExecutor::is_decoding(const BatchSequence& sequence) const {
  return sequence.rows <= limits_.picked_rows && sequence.cached > 0 &&
         sequence.cached + 1 >= sequence.prompt_length;
}

int StagedExecutor::choose_side(const BatchSequence& sequence, int decoding) const {
  if (sequence.compaction.kept > 0 || sequence.dropped > 0) return 0;
  const std::vector<Speed>& speeds = route_.speeds;
  if (is_decoding(sequence)) {
    // The CPU decodes many sequences in one pass over the weights; other devices were timed on one.
    const bool crowded = !speeds.empty() && decoding > 1 &&
                         std::max(speeds[0].decode_seconds, speeds[0].prompt_seconds(decoding)) <
                             decoding * speeds[route_.decode].decode_seconds;
    return crowded ? 0 : route_.decode;
  }

  const int rows = std::max(sequence.rows, sequence.prompt_length - sequence.cached);
  const int last = sequence.cached - 1;
  const bool follows_up =
      rows <= kShortFollowUp && rows < sequence.cached &&
      held(route_.decode, sequence.pages[CachePool::full][last / kPageTokens]) > last % kPageTokens;
  const int side = follows_up ? route_.decode : route_.prefill;
  const bool cpu_is_sooner =
      !speeds.empty() && estimate_prompt(0, sequence, rows) < estimate_prompt(side, sequence, rows);
  return cpu_is_sooner ? 0 : side;
}

// The seconds until the decode side holds the whole prompt, if `side` computes it.
double StagedExecutor::estimate_prompt(int side, const BatchSequence& sequence, int rows) const {
  const auto copying = [&](int to) {
    if (to == 0) return 0.0;
    return (missing_slots(to, sequence) + rows) * route_.speeds[to].handover_seconds;
  };
  return route_.speeds[side].prompt_seconds(rows) + copying(side) +
         (side == route_.decode ? 0 : copying(route_.decode));
}

int StagedExecutor::missing_slots(int side, const BatchSequence& sequence) const {
  int missing = 0;
  for_slices(sequence, 0, sequence.cached, [&](const Slice& slice, int /*slot*/) {
    missing += std::max(0, slice.count - held(side, slice.page));
  });
  return missing;
}

int StagedExecutor::held(int side, PageId page) const {
  if (has_peers_) return sides_[side].held[page];
  return sides_[side].mirror ? sides_[side].mirror->held(page) : kPageTokens;
}

// Whoever wrote a page last had all its earlier slots, so one side always holds all that counts.
int StagedExecutor::holder(PageId page) const {
  if (!has_peers_) return 0;
  const auto most =
      std::ranges::max_element(sides_, {}, [&](const Side& side) { return side.held[page]; });
  return static_cast<int>(most - sides_.begin());
}

double StagedExecutor::fetch_missing(int side, const BatchSequence& sequence) {
  if (const auto& mirror = sides_[side].mirror) return hand_over(0, side, mirror->fetch(sequence));
  if (!has_peers_) return 0;
  double seconds = 0;
  std::vector<int>& own = sides_[side].held;
  for (int source = 0; source < std::ssize(sides_); ++source) {
    if (source == side) continue;
    transfers_.clear();
    for_slices(sequence, 0, sequence.cached, [&](const Slice& slice, int /*slot*/) {
      const int first = own[slice.page];
      if (first < slice.count && sides_[source].held[slice.page] >= slice.count) {
        transfers_.push_back({{slice.page, first, slice.count - first}, slice.page});
        own[slice.page] = slice.count;
      }
    });
    seconds += hand_over(source, side, transfers_);
  }
  if (missing_slots(side, sequence) > 0) {
    fail(ErrorKind::internal, "a step reads cached tokens that no device holds");
  }
  return seconds;
}

// Gives the seconds that it took.
double StagedExecutor::hand_over(int from, int to, std::span<const Transfer> transfers) {
  if (!handover_ || transfers.empty()) return 0;
  const double start = steady_seconds();
  handover_->copy(*sides_[from].executor, *sides_[to].executor, transfers);
  return steady_seconds() - start;
}

void StagedExecutor::run_part(const Batch& batch, std::size_t begin, std::size_t end,
                              std::span<float> logits) {
  const int first_row = batch.sequences[begin].first_row;
  const int end_row = batch.sequences[end - 1].first_row + batch.sequences[end - 1].rows;
  sequences_.assign(&batch.sequences[begin], &batch.sequences[end - 1] + 1);
  const int side = chosen_[begin];
  CacheMirror* const mirror = sides_[side].mirror.get();
  for (BatchSequence& sequence : sequences_) {
    if (mirror != nullptr) sequence = mirror->on_device(sequence);
    sequence.first_row -= first_row;
  }
  const auto first_picked = std::ranges::lower_bound(batch.picked, first_row);
  picked_.assign(first_picked, std::ranges::lower_bound(batch.picked, end_row));
  for (std::int32_t& row : picked_) row -= first_row;

  const auto part = [&](auto all) {
    return all.empty() ? all : all.subspan(first_row, end_row - first_row);
  };
  const std::size_t width = batch.picked.empty() ? 0 : logits.size() / batch.picked.size();
  sides_[side].executor->run(
      {part(batch.tokens), part(batch.positions), part(batch.spliced), sequences_, picked_,
       part(batch.coordinates)},
      logits.subspan((first_picked - batch.picked.begin()) * width, picked_.size() * width));
  for (std::size_t index = begin; index < end; ++index) {
    const BatchSequence& sequence = batch.sequences[index];
    if (sequence.dropped > 0) continue;  // nobody else reads its pages before writing them anew
    for_slices(sequence, sequence.cached, sequence.cached + sequence.rows,
               [&](const Slice& slice, int /*slot*/) { note_written(side, slice); });
    if (mirror != nullptr) {
      work_[index].handover_seconds += hand_over(side, 0, mirror->write_back(sequence));
    }
  }
}

// What the others hold from slice.first on is from an earlier use of the page.
void StagedExecutor::note_written(int side, const Slice& slice) {
  for (Side& other : sides_) {
    if (other.mirror) other.mirror->forget(slice.page, slice.first);
    if (has_peers_) other.held[slice.page] = std::min(other.held[slice.page], slice.first);
  }
  if (has_peers_) sides_[side].held[slice.page] = slice.first + slice.count;
}

void StagedExecutor::copy_page(CachePool pool, PageId from, PageId to, int count) {
  if (!has_peers_ || pool != CachePool::full) {
    sides_.front().executor->copy_page(pool, from, to, count);
    if (pool == CachePool::full) note_written(0, {to, 0, count});
    return;
  }
  for (Side& side : sides_) {
    side.held[to] = std::min(side.held[from], count);
    if (side.held[to] > 0) side.executor->copy_page(pool, from, to, side.held[to]);
  }
}

void StagedExecutor::read_state(int state, const Slice& slice, StateRows out) const {
  sides_[holder(slice.page)].executor->read_state(state, slice, out);
}

void StagedExecutor::write_state(int state, const Slice& slice, ConstStateRows in) {
  const int side = holder(slice.page);
  sides_[side].executor->write_state(state, slice, in);
  if (has_peers_) note_written(side, slice);
  // The slice may lie in the window pool, whose page numbers say nothing to a mirror.
  for (const Side& other : sides_) {
    if (other.mirror) other.mirror->forget_all();
  }
}

// Only a model with one stage has such states.
std::span<std::byte> StagedExecutor::stored_state(int state, const Slice& slice) {
  return sides_.front().executor->stored_state(state, slice);
}

std::vector<OpTime> StagedExecutor::take_profile() {
  std::vector<OpTime> profile;
  for (const Side& side : sides_) {
    for (OpTime& op : side.executor->take_profile()) {
      if (sides_.size() > 1) op.name = side.device + ": " + op.name;
      profile.push_back(std::move(op));
    }
  }
  return profile;
}

std::unique_ptr<StagedExecutor> single_stage(std::unique_ptr<Executor> executor) {
  std::vector<Stage> stages;
  stages.push_back({"", std::move(executor)});
  return std::make_unique<StagedExecutor>(std::move(stages), Route{}, std::nullopt);
}

}  // namespace nybble::placement
