#include "devices/device_context.h"

#include <utility>

#include "backends/cpu/cpu_backend.h"
#include "backends/openvino/openvino_backend.h"
#include "backends/reference/reference_backend.h"
#include "base/error.h"
#include "base/user_folders.h"
#include "devices/counters.h"
#include "devices/devices.h"
#include "options/callbacks.h"

namespace nybble {
namespace {

namespace fs = std::filesystem;

// Empty if the user has no home.
fs::path cache_folder(const char* name) {
  const std::optional<fs::path> folder = user_cache_folder();
  return folder ? *folder / "nybble" / name : fs::path();
}

class EnergyTotal {
 public:
  bool works() const { return counters_.energy_problem().empty(); }

  double operator()() {
    const telemetry::Reading before = std::exchange(last_, counters_.read());
    return joules_ += counters_.between(before, last_).package_joules.value_or(0);
  }

 private:
  telemetry::Counters counters_;
  telemetry::Reading last_ = counters_.read();
  double joules_ = 0;
};

}  // namespace

placement::Accelerator open_accelerator(const std::string& name, const std::string& identity,
                                        const std::shared_ptr<ThreadPool>& pool,
                                        const LoadOptions& options,
                                        const placement::CancelFlag& cancel) {
  const std::optional<openvino::Target> target = openvino::find_target(name);
  if (!target) fail(ErrorKind::internal, "{} is not one of OpenVINO's devices", name);
  const DeviceInfo info = openvino_device_info(*target);
  if (!info.usable) return {.name = name, .problem = info.problem};

  openvino::BackendOptions settings{
      .cache_folder = cache_folder("openvino"), .model_identity = identity, .cancel = cancel};
  settings.on_warning = [listener = LoadOptions{.on_warning = options.on_warning}](
                            const std::string& message) { warn(listener, message); };
  if (options.on_progress) {
    settings.on_progress = [name, report = options.on_progress](int done, int total) {
      report({.stage = Progress::Stage::compile,
              .item = name,
              .done = static_cast<std::uint64_t>(done),
              .total = static_cast<std::uint64_t>(total)});
    };
  }
  // A graph can come back from OpenVINO's cache whole, and yet compute wrongly.
  const auto without_cache = [name, target = *target, pool, settings] {
    openvino::BackendOptions afresh = settings;
    afresh.cache_folder.clear();
    settings.on_warning(name + " failed its check, so it is compiled again without the cache");
    return openvino::make_openvino_backend(target, pool, afresh);
  };
  return {.name = name,
          .driver = fmt::format("{}, {}", info.description, info.driver),
          .backend = openvino::make_openvino_backend(*target, pool, settings),
          .compiled_before =
              [target = *target, settings](const Graph& graph, const CompileOptions& compile) {
                return openvino::is_cached(target, graph, compile, settings);
              },
          .requantized =
              [](const Executor& executor) {
                const openvino::CompileReport* report = openvino::compile_report(executor);
                return report != nullptr && report->requantized;
              },
          .without_cache = without_cache};
}

bool is_our_device(const std::string& name) { return !openvino::find_target(name); }

placement::Accelerator open_device(const std::string& name, const std::string& identity,
                                   const std::shared_ptr<ThreadPool>& pool,
                                   const LoadOptions& options) {
  if (name == "cpu") return {.name = name, .backend = make_cpu_backend(pool, preferred_isa())};
  if (name == "reference") return {.name = name, .backend = make_reference_backend(pool)};
  placement::Accelerator device = open_accelerator(name, identity, pool, options);
  if (!device.backend) throw Error(ErrorKind::device, device.problem);
  return device;
}

placement::Testbed make_testbed(const Graph& graph, const CompileOptions& options,
                                const std::shared_ptr<ThreadPool>& pool) {
  return {graph, options, pool, make_cpu_backend(pool, preferred_isa())};
}

placement::Meter machine_meter() {
  placement::Meter meter{.seconds = placement::steady_seconds};
  if (EnergyTotal energy; energy.works()) meter.joules = std::move(energy);
  return meter;
}

placement::SurveyFile survey_file(const std::string& identity, int context, int threads) {
  const fs::path folder = cache_folder("placement");
  if (folder.empty()) return {};
  return {folder, fmt::format("{}\n{}\n{} threads, {} tokens", identity, describe_cpu(), threads,
                              placement::measured_context(context))};
}

}  // namespace nybble
