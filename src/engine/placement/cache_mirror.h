#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/placement/handover.h"
#include "graph/backend.h"

namespace nybble::placement {

// Keeps track of the copies that an accelerator has of the CPU's cache pages. The CPU holds the
// whole cache, so the accelerator can have a shorter context, fewer pages and no window pool. The
// least recently used copy is evicted first. Nothing allocates after construction.
class CacheMirror {
 public:
  CacheMirror(const Limits& cpu, const Limits& device);

  // From here on, the copies that the last step used may be evicted.
  void begin_step();

  // Gives each of the sequence's pages a copy for this step. False if the sequence is past the
  // device's context, or does not fit beside those that were reserved before it.
  bool reserve(const BatchSequence& sequence);

  // These three take a reserved sequence. A list of transfers is valid until the next one is made.
  // The sequence with the device's page numbers, valid until the next step.
  BatchSequence on_device(BatchSequence sequence);
  // What the device must get from the CPU before it runs the sequence.
  std::span<const Transfer> fetch(const BatchSequence& sequence);
  // What the CPU must get from the device afterwards.
  std::span<const Transfer> write_back(const BatchSequence& sequence);

  // How many of a page's first slots are up to date on the device.
  int held(PageId page) const;

  // The page was written elsewhere, from its slot `first` on.
  void forget(PageId page, int first);
  void forget_all();

 private:
  static constexpr PageId kNoPage = -1;

  // One page of the device.
  struct Copy {
    PageId original = kNoPage;
    std::uint64_t last_step = 0;
    int held = 0;
    // The same for the states in the CPU's window pool, which has only the pages that a row sees.
    int held_of_window = 0;
  };

  bool is_reserved(PageId page) const;

  int context_;
  int window_;  // of the CPU's pool; 0 without one
  std::vector<Copy> copies_;
  std::vector<PageId> copy_of_;  // for each of the CPU's pages
  std::uint64_t step_ = 1;
  int reserved_ = 0;  // copies, in this step
  std::vector<PageId> step_pages_;
  std::vector<Transfer> transfers_;
};

}  // namespace nybble::placement
