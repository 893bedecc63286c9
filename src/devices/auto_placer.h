#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <thread>

#include "devices/choice.h"
#include "devices/survey_file.h"
#include "engine/placement/staged_executor.h"
#include "nybble/placement.h"

namespace nybble::placement {

// The file's findings for `devices`; nothing unless it has one for each.
std::optional<Survey> recall_survey(const SurveyFile& file, const DeviceList& devices);

struct AutoSetup {
  DeviceList devices;  // that the machine seems to have
  DeviceSettings settings;
  std::function<Testbed()> make_testbed;  // may be slow, so it is called on the placer's thread
  Meter meter;
  SurveyFile file;
  Wishes wishes;
  // How long the placer waits at first, and how long a model must rest to count as idle.
  std::chrono::milliseconds patience{1000};
};

// Moves a model that already runs on the CPU to better devices, from a thread of its own. It
// measures only while the model is idle, and waits for such a time to start a compile. A device
// that was chosen to decode and compiled before is loaded beside any requests.
class AutoPlacer {
 public:
  // `staged` has the CPU as its one stage, and must outlive the placer. `first` is what status()
  // says until there is news.
  AutoPlacer(StagedExecutor& staged, AutoSetup setup, Choice first);
  AutoPlacer(const AutoPlacer&) = delete;
  AutoPlacer& operator=(const AutoPlacer&) = delete;
  // Waits for the step that is being timed, or the graph that is being compiled.
  ~AutoPlacer();

  Placement status() const;

  // Drops the patience, and waits. Requests that run meanwhile delay it.
  Placement settle();

 private:
  Choice place();
  OpenDevice open(const Device& device) const;
  bool is_current(const Survey& survey, std::span<const OpenDevice> devices,
                  const Testbed& testbed) const;
  bool install(const Choice& choice, Survey& survey, std::span<const OpenDevice> devices,
               const Testbed& testbed);
  void remember(const Survey& survey);

  Speed measure_undisturbed(const Measurement& measurement);
  std::uint64_t wait_until_idle();
  void pause();

  StagedExecutor* staged_;
  AutoSetup setup_;
  std::string write_problem_;
  std::shared_ptr<std::atomic<bool>> cancel_ = std::make_shared<std::atomic<bool>>(false);

  mutable std::mutex mutex_;  // guards the next three
  Choice choice_;
  bool settled_ = false;  // the choice is in force, and the thread has no more to do
  bool hurried_ = false;
  std::condition_variable changed_;
  std::thread thread_;
};

}  // namespace nybble::placement
