#include "devices/auto_placer.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "base/error.h"
#include "devices/compile_marker.h"

namespace nybble::placement {
namespace {

constexpr std::chrono::milliseconds kHurriedPatience{5};

// A request ran during a measurement.
struct Disturbed : std::exception {};

[[noreturn]] void abandon() { fail(ErrorKind::cancelled, "the model was closed"); }

}  // namespace

std::optional<Survey> recall_survey(const SurveyFile& file, const DeviceList& devices) {
  const std::optional<Survey> stored = file.read();
  if (!stored) return std::nullopt;
  Survey survey{.cpu = stored->cpu};
  for (const Device* device : devices) {
    const auto finding = std::ranges::find(stored->findings, device->name(), &Finding::device);
    if (finding == stored->findings.end()) return std::nullopt;
    survey.findings.push_back(*finding);
  }
  return survey;
}

AutoPlacer::AutoPlacer(StagedExecutor& staged, AutoSetup setup, Choice first)
    : staged_(&staged), setup_(std::move(setup)), choice_(std::move(first)), thread_([this] {
        Choice choice;
        try {
          choice = place();
        } catch (const std::exception& error) {
          choice.reason = fmt::format("no other device could be tried ({})", error.what());
        }
        const std::scoped_lock lock(mutex_);
        choice_ = std::move(choice);
        settled_ = true;
        changed_.notify_all();
      }) {}

AutoPlacer::~AutoPlacer() {
  {
    const std::scoped_lock lock(mutex_);
    *cancel_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

Placement AutoPlacer::status() const {
  if (staged_->fell_back()) return {"cpu", "cpu", "the chosen device failed while it ran"};
  const std::scoped_lock lock(mutex_);
  return {choice_.prefill, choice_.decode, choice_.reason, settled_};
}

Placement AutoPlacer::settle() {
  {
    std::unique_lock lock(mutex_);
    hurried_ = true;
    changed_.notify_all();
    changed_.wait(lock, [&] { return settled_; });
  }
  return status();
}

Choice AutoPlacer::place() {
  pause();  // a short answer is over by then
  std::optional<Survey> survey = recall_survey(setup_.file, setup_.devices);
  // A reply that the CPU decodes gains nothing from another device, and needs every core.
  const bool can_wait = !survey || choose(*survey, setup_.wishes).decode == "cpu";
  if (can_wait && !std::ranges::all_of(setup_.devices, &Device::lacks_runtime)) wait_until_idle();

  std::vector<OpenDevice> devices;
  for (const Device* device : setup_.devices) devices.push_back(open(*device));
  if (std::ranges::none_of(devices, [](const OpenDevice& device) { return !!device.backend; })) {
    Survey untimed;
    for (const OpenDevice& device : devices) untimed.findings.push_back(Finding::of(device));
    remember(untimed);
    Choice choice = choose(untimed, setup_.wishes);
    choice.reason += write_problem_;
    return choice;
  }

  const Testbed testbed = setup_.make_testbed();
  if (!survey || !is_current(*survey, devices, testbed)) {
    survey = take_survey(
        testbed, devices, setup_.wishes.spare_bytes, setup_.meter,
        [this](const Measurement& measurement) { return measure_undisturbed(measurement); });
    remember(*survey);
  }
  // The survey may have been taken at another context, and with more or less memory free.
  for (std::size_t index = 0; index < devices.size(); ++index) {
    if (Finding& finding = survey->findings[index]; finding.speed) {
      finding.memory = devices[index].backend->plan(testbed.graph, testbed.options);
      finding.own_memory = devices[index].status.own_memory;
    }
  }

  Choice choice = choose(*survey, setup_.wishes);
  while (!choice.is_cpu_alone() && !install(choice, *survey, devices, testbed)) {
    choice = choose(*survey, setup_.wishes);
  }
  choice.reason += write_problem_;
  return choice;
}

OpenDevice AutoPlacer::open(const Device& device) const {
  const std::filesystem::path marker = setup_.file.marker(device.name());
  if (keeps_crashing(marker)) {
    return {.device = &device,
            .status = {.problem = "it crashed while compiling, or was stopped, several times in a "
                                  "row; retry with `nybble devices --check MODEL`"}};
  }
  DeviceSettings settings = setup_.settings;
  settings.cancel = cancel_;
  // The user's callbacks belong to the loading thread. What matters here goes in the reason.
  OpenDevice opened = open_device(device, settings, {.on_warning = [](std::string_view) {}});
  opened.marker = marker;
  return opened;
}

bool AutoPlacer::is_current(const Survey& survey, std::span<const OpenDevice> devices,
                            const Testbed& testbed) const {
  if (setup_.wishes.goal == Goal::energy && setup_.meter.joules && !survey.cpu.decode_joules) {
    return false;
  }
  const auto still_holds = [&](const Finding& finding, const OpenDevice& device) {
    Finding now = Finding::of(device);
    if (finding.driver != now.driver) return false;
    if (!device.backend) return !finding.speed;
    if (!finding.lacked_memory) return true;
    now.memory = device.backend->plan(testbed.graph, testbed.options);
    return !now.shortage(setup_.wishes.spare_bytes).empty();
  };
  return std::ranges::equal(survey.findings, devices, still_holds);
}

// False if a device failed, which the survey then says. That is not remembered: the device worked
// when it was surveyed, and may again.
bool AutoPlacer::install(const Choice& choice, Survey& survey, std::span<const OpenDevice> devices,
                         const Testbed& testbed) {
  std::vector<Stage> stages;
  Route route{.speeds = {survey.cpu}};
  for (std::size_t index = 0; index < devices.size(); ++index) {
    const OpenDevice& device = devices[index];
    const std::string& name = device.name();
    Finding& finding = survey.findings[index];
    if (!finding.speed || (name != choice.prefill && name != choice.decode)) continue;
    try {
      if (choice.decode == "cpu" || !device.compiled_before(testbed)) wait_until_idle();
      stages.push_back(
          {name, device.compile_checked(testbed).executor, device.device->capabilities().row_cost});
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::cancelled) throw;
      finding.speed.reset();
      finding.problem = error.what();
      return false;
    }
    route.speeds.push_back(*finding.speed);
    if (name == choice.prefill) route.prefill = static_cast<int>(stages.size());
    if (name == choice.decode) route.decode = static_cast<int>(stages.size());
  }
  staged_->offer(std::move(stages), std::move(route));
  return true;
}

void AutoPlacer::remember(const Survey& survey) {
  try {
    setup_.file.write(survey);
  } catch (const Error& error) {
    write_problem_ = fmt::format("; this could not be remembered ({})", error.what());
  }
}

Speed AutoPlacer::measure_undisturbed(const Measurement& measurement) {
  while (true) {
    const std::uint64_t activity = wait_until_idle();
    try {
      return measurement([&] {
        if (*cancel_) abandon();
        if (staged_->activity() != activity) throw Disturbed();
      });
    } catch (const Disturbed&) {
      continue;
    }
  }
}

// Gives the count of activity that stood still.
std::uint64_t AutoPlacer::wait_until_idle() {
  while (true) {
    const std::uint64_t before = staged_->activity();
    pause();
    if (before % 2 == 0 && staged_->activity() == before) return before;
  }
}

void AutoPlacer::pause() {
  std::unique_lock lock(mutex_);
  const bool was_hurried = hurried_;
  changed_.wait_for(lock, hurried_ ? kHurriedPatience : setup_.patience,
                    [&] { return *cancel_ || hurried_ != was_hurried; });
  if (*cancel_) abandon();
}

}  // namespace nybble::placement
