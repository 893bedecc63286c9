#include <algorithm>
#include <chrono>

#include "backends/openvino/device_list.h"
#include "backends/openvino/llm_pipeline.h"
#include "base/error.h"
#include "checkpoint/config.h"
#include "measure/bench_phases.h"
#include "nybble/measure.h"

namespace nybble {

namespace fs = std::filesystem;

struct Baseline::State {
  static State& of(const Baseline& baseline) { return *baseline.state_; }

  BaselineInfo info;
  int vocabulary = 0;
  openvino::LlmPipeline pipeline;
};

namespace {

fs::path find_ir(const fs::path& model) {
  std::error_code error;
  const fs::path ir = model.extension() == ".xml" ? model : model / "openvino_model.xml";
  if (fs::exists(ir, error)) return ir;
  fail(ErrorKind::not_found,
       "{} does not exist; the baseline needs a folder made by `optimum-cli export openvino`",
       ir.string());
}

void check_workload(const Workload& workload) {
  length_of(workload);
  if (workload.sequences > 1 || workload.prompt_tokens < 2) {
    fail(ErrorKind::unsupported, "the baseline takes one sequence of at least 2 prompt tokens");
  }
}

}  // namespace

std::string openvino_version() { return openvino::probe(openvino::Target::openvino_cpu).runtime; }

Baseline Baseline::load(const fs::path& folder, const Workload& workload,
                        const std::string& prefill_device, const std::string& decode_device) {
  check_workload(workload);
  const fs::path ir = find_ir(folder);
  const Config config = Config::read(ir.parent_path() / "config.json");
  const int vocabulary = config.required("vocab_size", config.integer("vocab_size", {.low = 1}));
  if (const auto context = config.integer("max_position_embeddings"))
    check_fits(workload, *context);
  const openvino::PipelineDevice prefill = openvino::pipeline_device(prefill_device);
  const openvino::PipelineDevice decode = openvino::pipeline_device(decode_device);
  const std::string version =
      openvino::require_device(openvino::Target::npu_emulated, "the baseline").runtime;

  openvino::LlmPipeline pipeline({.ir = ir,
                                  .vocabulary = vocabulary,
                                  .prompt_tokens = workload.prompt_tokens,
                                  .output_tokens = workload.output_tokens,
                                  .prefill_device = prefill.id,
                                  .decode_device = decode.id});
  BaselineInfo info{.ir = ir,
                    .family = config.text("model_type").value_or(""),
                    .prefill_device = prefill.name,
                    .decode_device = decode.name,
                    .compilation = {.openvino_version = version,
                                    .read_seconds = pipeline.read_seconds(),
                                    .compile_seconds = pipeline.compile_seconds(),
                                    .properties = pipeline.properties()}};
  return Baseline(std::make_shared<State>(State{std::move(info), vocabulary, std::move(pipeline)}));
}

const BaselineInfo& Baseline::info() const { return state_->info; }

Trial run_trial(const Baseline& baseline, const Workload& workload) {
  using Clock = std::chrono::steady_clock;
  check_workload(workload);
  Baseline::State& state = Baseline::State::of(baseline);
  const Prompts prompts = draw_prompts(workload, state.vocabulary);
  std::optional<TokenId> token;
  const auto advance = [&](int tokens) {
    PhaseWork work;
    std::span<const float> logits;
    const Clock::time_point start = Clock::now();
    for (int made = 0; made < tokens; ++made) {
      logits = token ? state.pipeline.decode(*token) : state.pipeline.prefill(prompts.front());
      token = static_cast<TokenId>(std::ranges::max_element(logits) - logits.begin());
      const double now = std::chrono::duration<double>(Clock::now() - start).count();
      work.latencies.push_back(now - work.seconds);
      work.seconds = now;
    }
    work.logits.assign(logits.begin(), logits.end());
    return work;
  };
  return run_phases(prompts, workload.output_tokens, state.info.prefill_device,
                    state.info.decode_device, advance);
}

}  // namespace nybble
