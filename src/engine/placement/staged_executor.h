#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/placement/cache_mirror.h"
#include "engine/placement/handover.h"
#include "engine/placement/speed.h"
#include "graph/device.h"

namespace nybble::placement {

// One graph on one device.
struct Stage {
  std::string device;
  std::unique_ptr<Executor> executor;
  RowCost row_cost = RowCost::unknown;
};

inline constexpr int kMostStages = 3;  // the CPU, and another device for each phase

struct Route {
  int prefill = 0;  // an index of a stage
  int decode = 0;
  // Empty, or one for each stage. With them, stage 0 is the CPU. It takes any work that it would
  // finish sooner or that is beyond another stage's limits, and all work once another has failed.
  std::vector<Speed> speeds;
};

// A new turn of at most this many rows runs on the decode device, if that has the conversation.
inline constexpr int kShortFollowUp = 64;

// Runs each sequence of a step on the device for its phase. A stage is handed only the slots that
// it lacks, when a step needs them. Allocates nothing.
//
// Stages that the user named are peers: they have the same limits and pages, and a slot may be on
// either alone. In a route with speeds, the CPU gets every new slot at once, and the other stages
// mirror as much of its cache as they have room for.
class StagedExecutor final : public Executor {
 public:
  // `handover` may be left out if there will never be a second stage.
  StagedExecutor(std::vector<Stage> stages, Route route, std::optional<HandOver> handover);

  // Appends stages to the CPU's, and changes to a route with speeds, from the next step on. At most
  // once; from any thread.
  void offer(std::vector<Stage> stages, Route route);

  // A counter that any thread may read. It rises as each step starts and ends, so it is odd in one.
  std::uint64_t activity() const { return activity_; }

  // From any thread. Whether an offered stage failed, and the CPU took its work.
  bool fell_back() const { return fell_back_; }

  // The device that the route gives each phase, as of the last step.
  std::string_view prefill_device() const { return sides_[route_.prefill].device; }
  std::string_view decode_device() const { return sides_[route_.decode].device; }
  RowCost prefill_row_cost() const { return sides_[route_.prefill].row_cost; }
  RowCost decode_row_cost() const { return sides_[route_.decode].row_cost; }

  struct Work {
    std::string_view device;
    double handover_seconds = 0;
  };
  // For each sequence of the last step.
  std::span<const Work> last_step() const { return work_; }

  Limits limits() const override { return limits_; }
  void run(const Batch& batch, std::span<float> logits) override;
  void copy_page(CachePool pool, PageId from, PageId to, int count) override;
  bool compacts() const override { return compacts_; }
  void read_state(int state, const Slice& slice, StateRows out) const override;
  void write_state(int state, const Slice& slice, ConstStateRows in) override;
  std::span<std::byte> stored_state(int state, const Slice& slice) override;
  std::vector<OpTime> take_profile() override;

 private:
  struct Side : Stage {
    std::vector<int> held;  // of a peer, per page: how many of its first slots are up to date here
    std::unique_ptr<CacheMirror> mirror;  // of an accelerator beside the CPU
  };

  Side mirror_side(Stage stage) const;
  void accept_offer();

  bool is_decoding(const BatchSequence& sequence) const;
  int choose_side(const BatchSequence& sequence, int decoding) const;
  double estimate_prompt(int side, const BatchSequence& sequence, int rows) const;
  int missing_slots(int side, const BatchSequence& sequence) const;
  int held(int side, PageId page) const;
  int holder(PageId page) const;

  void run_sides(const Batch& batch, std::span<float> logits);
  double fetch_missing(int side, const BatchSequence& sequence);
  double hand_over(int from, int to, std::span<const Transfer> transfers);
  void run_or_fall_back(const Batch& batch, std::size_t begin, std::size_t end,
                        std::span<float> logits);
  void fall_back();
  void run_part(const Batch& batch, std::size_t begin, std::size_t end, std::span<float> logits);
  void note_written(int side, const Slice& slice);

  const Limits limits_;
  const bool has_peers_;
  // Peers have no window pool, and do not compact. The CPU keeps the compacted sequences to itself.
  const bool compacts_;
  std::vector<Side> sides_;
  Route route_;
  std::optional<HandOver> handover_;

  std::vector<Side> offered_sides_;
  Route offered_route_;
  std::atomic<bool> offered_ = false;
  std::atomic<std::uint64_t> activity_ = 0;
  std::atomic<bool> fell_back_ = false;

  // The running step's.
  std::vector<int> chosen_;  // per sequence: its side
  std::vector<Work> work_;
  std::vector<Transfer> transfers_;
  std::vector<BatchSequence> sequences_;
  std::vector<std::int32_t> picked_;
};

std::unique_ptr<StagedExecutor> single_stage(std::unique_ptr<Executor> executor);

}  // namespace nybble::placement
