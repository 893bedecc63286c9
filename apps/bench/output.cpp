#include "bench/output.h"

#include <fmt/core.h>

#include <random>

#include "base/durable_file.h"
#include "base/error.h"
#include "base/paths.h"
#include "base/text_file.h"
#include "bench/record.h"
#include "console/console.h"
#include "model_files/gguf_names.h"

namespace nybble::cli {

namespace {

namespace fs = std::filesystem;

Json read_records(const std::string& path) {
  Json records = parse_ordered_json(read_text_file(path), path);
  if (!records.is_array()) records = Json::array({records});
  for (std::size_t index = 0; index < records.size(); ++index) {
    try {
      derive_metrics(records[index]);
    } catch (const Error& error) {
      fail(error.kind(), "{}, record {}: {}", path, index + 1, error.what());
    }
  }
  return records;
}

// Through links, so that a link stays one and two names of a file compare equal.
fs::path resolved(const fs::path& path) {
  std::error_code error;
  const fs::path real = real_path(path, error);
  return error ? path : real;
}

void check_writable(std::string_view option, const fs::path& path,
                    const std::vector<std::string>& inputs) {
  const auto refuse = [&](std::string_view why) {
    fail(ErrorKind::io, "{} cannot write {}: {}", option, path.string(), why);
  };
  const fs::path target = resolved(path);
  std::error_code error;
  if (!path.has_filename() || (fs::exists(path, error) && !fs::is_regular_file(path, error))) {
    refuse("it is a folder or a device; name a file");
  }
  if (!fs::is_directory(target.parent_path(), error)) refuse("its folder does not exist");
  // `--csv a.gguf b.gguf` takes the first model for the file.
  if (gguf::has_gguf_extension(path.string())) refuse("that is a model's name; name another file");
  for (const std::string& input : inputs) {
    if (resolved(input) == target) refuse("it is also an input; name another file");
  }
  // Named like replace_file()'s draft.
  const fs::path probe = fmt::format("{}.{:08x}.tmp", target.string(), std::random_device()());
  try {
    const GrowingFile file(probe);
  } catch (const Error& cause) {
    refuse(cause.what());
  }
  fs::remove(probe, error);
}

std::string describe_earlier(const TableRecord& record) {
  std::string text = fmt::format("{}: {}, {} on {}, {} prompt tokens:", record.text("source"),
                                 record.text("model"), record.text("engine"),
                                 record.text("placement"), record.text("prompt_length"));
  if (!record.ok()) return fmt::format("{} failed: {}\n", text, record.text("error"));
  for (const std::string phase : {"prefill", "decode"}) {
    if (const auto rate = record.median(phase + "_tokens_per_s")) {
      text += fmt::format(" {} {:.1f} tokens/s;", phase, *rate);
    }
  }
  text.back() = '\n';
  return text;
}

}  // namespace

BenchOutput::BenchOutput(const BenchArguments& arguments) : arguments_(arguments) {
  if (arguments.models.empty() && arguments.records.empty()) {
    throw UsageError("bench needs a MODEL or --records FILE; see `nybble bench --help`");
  }
  if (arguments.print_csv && arguments.json) {
    throw UsageError("--csv and --json would both be printed; give --csv a FILE");
  }
  std::vector<std::string> inputs = arguments.records;
  inputs.insert(inputs.end(), arguments.models.begin(), arguments.models.end());
  if (!arguments.csv.empty()) check_writable("--csv", arguments.csv, inputs);
  if (!arguments.report.empty()) {
    if (!arguments.csv.empty() && resolved(arguments.csv) == resolved(arguments.report)) {
      throw UsageError("--csv and --report name the same file");
    }
    check_writable("--report", arguments.report, inputs);
  }
  for (const std::string& path : arguments.records) {
    for (const Json& record : read_records(path)) earlier_.add(record, path);
  }
}

BenchOutput::Records BenchOutput::with(std::span<const BenchResult> results,
                                       std::span<const DeviceInfo> devices) const {
  Records records = earlier_;
  for (const BenchResult& result : results) records.add(bench_record(result, devices), "");
  return records;
}

void BenchOutput::save(const Records& records) const {
  if (!arguments_.csv.empty()) replace_file(resolved(arguments_.csv), bench_csv(records.table));
  if (!arguments_.report.empty()) {
    replace_file(resolved(arguments_.report), bench_report(records.table));
  }
}

void BenchOutput::save_so_far(std::span<const BenchResult> results) const {
  if (arguments_.csv.empty() && arguments_.report.empty()) return;
  try {
    // Listing the devices loads OpenVINO, which would count in the later models' peak memory.
    save(with(results, {}));
  } catch (const Error& error) {
    note(fmt::format("warning: {}", error.what()));
  }
}

void BenchOutput::finish(std::span<const BenchResult> results) const {
  const Records records = with(results, results.empty() ? std::vector<DeviceInfo>() : devices());
  std::string text;
  if (arguments_.json) {
    text = json_line(records.json);
  } else if (arguments_.print_csv) {
    text = bench_csv(records.table);
  } else {
    for (const TableRecord& record : earlier_.table) text += describe_earlier(record);
    if (!results.empty()) text += (text.empty() ? "" : "\n") + bench_text(results);
  }
  // A full disk must not cost the printed results, nor a closed pipe the files.
  try {
    save(records);
  } catch (const Error&) {
    print(text);
    throw;
  }
  print(text);
}

}  // namespace nybble::cli
