#include "backends/openvino/openvino_backend.h"

#include <algorithm>

#include "backends/openvino/compile_cache.h"
#include "backends/openvino/device_list.h"
#include "backends/openvino/executor.h"
#include "backends/openvino/memory_plan.h"
#include "base/error.h"
#include "graph/cache_type.h"

namespace nybble::openvino {
namespace {

Properties target_properties(Target target, const Availability& device) {
  if (target == Target::gpu) return {{"PERFORMANCE_HINT", "LATENCY"}};
  if (target == Target::openvino_cpu) {
    // By default the plug-in keeps an attention's buffers for each of thousands of past lengths,
    // and memory would grow with every turn. Without any cache, the layers would not share theirs.
    Properties all = exact_cpu_properties();
    all.emplace_back("CPU_RUNTIME_CACHE_CAPACITY", "2");
    return all;
  }
  // NPUW compiles one layer for all, with the weights as its inputs. It gets one device: given a
  // list, it falls back silently and still says "NPU".
  Properties all = {{"NPU_USE_NPUW", "YES"},
                    {"NPUW_DEVICES", target == Target::npu ? "NPU" : "CPU"},
                    {"NPUW_FOLD", "YES"},
                    {"NPUW_FUNCALL_FOR_ALL", "YES"},
                    {"NPUW_FUNCALL_ASYNC", "YES"},
                    {"NPUW_F16IC", "NO"},  // f16 between layers: it confuses the types of our ports
                    {"NPU_COMPILATION_MODE_PARAMS",
                     "compute-layers-with-higher-precision=Sqrt,Power,ReduceMean,Add_RMSNorm"}};
  if (device.compiler_dequantizes) {
    all.emplace_back("NPUW_DQ", "YES");
    all.emplace_back("NPUW_DQ_FULL", "NO");
    all.emplace_back("NPU_COMPILER_DYNAMIC_QUANTIZATION", "YES");
  } else {  // the host expands each layer's weights, as in OpenVINO's own pipeline
    all.emplace_back("NPUW_DCOFF_TYPE", "f16");
    all.emplace_back("NPUW_DCOFF_SCALE", "YES");
  }
  return all;
}

// One graph of OpenVINO's that a model needs.
struct Job {
  bool head = false;
  std::string xml;
  std::string key;  // for the compile cache
};

// Everything about a compile that can be known without reading a weight.
struct Blueprint {
  Blueprint(Target target, const Graph& graph, const CompileOptions& options, int chunk_rows)
      : lowered(lower(graph, options.cache, has_static_shapes(target))),
        shapes(choose_shapes(graph, options.limits, chunk_rows, has_static_shapes(target))) {
    refuse_quantized_cache(options.cache, target_name(target));
  }

  std::vector<Job> jobs(Target target, const Availability& device, const std::string& model) const {
    std::string common = fmt::format("{}\n{}\n{}\n{}\n{}\n", model, target_name(target),
                                     device.full_name, device.driver, device.runtime);
    for (const auto& [key, value] : target_properties(target, device)) {
      common += key + "=" + value + "\n";
    }
    std::vector<Job> all;
    for (const bool head : {false, true}) {
      for (const Sizes sizes : head ? shapes.heads : shapes.bodies) {
        const std::string xml = (head ? lowered.head : lowered.body).xml(sizes);
        all.push_back({head, xml, common + xml});
      }
    }
    return all;
  }

  Lowered lowered;
  Shapes shapes;
};

void check_options(const BackendOptions& options) {
  if (options.chunk_rows < 1) {
    fail(ErrorKind::invalid_argument, "chunk_rows is {}, but must be at least 1",
         options.chunk_rows);
  }
}

class OpenvinoBackend final : public Backend {
 public:
  OpenvinoBackend(Target target, Availability device, std::shared_ptr<ThreadPool> pool,
                  BackendOptions options)
      : target_(target),
        device_(std::move(device)),
        pool_(std::move(pool)),
        options_(std::move(options)) {}

  MemoryPlan plan(const Graph& graph, const CompileOptions& options) const override {
    const Blueprint blueprint(target_, graph, options, options_.chunk_rows);
    return plan_memory(target_, graph, options, blueprint.lowered, blueprint.shapes);
  }

  std::unique_ptr<Executor> compile(const Graph& graph, const CompileOptions& options) override {
    if (options.cache == CacheType::f32 && !is_stand_in(target_)) {
      fail(ErrorKind::device, "the {} computes in f16 and cannot keep an f32 cache; use the CPU",
           target_name(target_));
    }
    stop_if_cancelled();
    const Blueprint blueprint(target_, graph, options, options_.chunk_rows);
    Program program{target_, options.limits, blueprint.shapes, blueprint.lowered.ports};
    warn_of_requantizing(blueprint.lowered);
    for (const Ports::Embedding& embedding : program.ports.embeddings) {
      program.tables.push_back(embedding.op.table.pack(*pool_));
    }
    compile_graphs(blueprint, program);
    Frames frames(graph.states, options.cache, options.limits.pages[CachePool::full],
                  is_stand_in(target_) ? "" : device_.id);
    return make_executor(std::move(program), std::move(frames));
  }

 private:
  void stop_if_cancelled() const {
    if (options_.cancel && *options_.cancel) {
      fail(ErrorKind::cancelled, "the compile for {} was cancelled", target_name(target_));
    }
  }

  void warn(const std::string& message) const {
    if (options_.on_warning) options_.on_warning(message);
  }

  void warn_of_requantizing(const Lowered& lowered) const {
    std::ptrdiff_t count = 0;
    for (const Ir* ir : {&lowered.body, &lowered.head}) {
      count += std::ranges::count_if(ir->matrices(), [](auto& m) { return m.form.requantized; });
    }
    if (count == 0) return;
    warn(
        fmt::format("{} takes int4 in groups of 128 and int8 by row, so {} matrices are quantized "
                    "again for it; its results are coarser than the CPU's",
                    target_name(target_), count));
  }

  Bytes write_constants(const Ir& ir) const {
    Bytes bytes(ir.constant_bytes());
    ir.write_constants(bytes.span(), *pool_, [&] { stop_if_cancelled(); });
    return bytes;
  }

  void compile_graphs(const Blueprint& blueprint, Program& program) {
    if (is_stand_in(target_)) {  // set on the plug-in, so that they reach it through NPUW too
      set_device_properties("CPU", exact_cpu_properties());
      set_device_properties("CPU", {{"INFERENCE_NUM_THREADS", std::to_string(pool_->threads())},
                                    {"ENABLE_CPU_PINNING", "NO"}});
    }
    const Bytes body = write_constants(blueprint.lowered.body);
    const Bytes head = write_constants(blueprint.lowered.head);
    const std::vector<Job> jobs = blueprint.jobs(target_, device_, options_.model_identity);
    CompileReport& report = program.report;
    const int total = static_cast<int>(jobs.size());
    report.from_cache = true;
    Properties common = target_properties(target_, device_);
    if (has_static_shapes(target_)) {
      // The graphs of a bank share their weights, which it tells apart by address.
      static std::atomic<int> banks = 0;
      common.emplace_back("NPUW_WEIGHTS_BANK", fmt::format("nybble-{}", banks++));
    }

    for (int done = 0; done < total; ++done) {
      stop_if_cancelled();
      const Job& job = jobs[done];
      CacheEntry entry(options_.cache_folder, job.key);
      const bool whole = try_cache([&] { return entry.open([&] { stop_if_cancelled(); }); });
      if (!whole && options_.on_progress) options_.on_progress(done, total);
      Properties properties = common;
      if (!options_.cache_folder.empty()) {
        properties.emplace_back(has_static_shapes(target_) ? "NPUW_CACHE_DIR" : "CACHE_DIR",
                                entry.folder().string());
      }
      const bool folds = !job.head && program.shapes.folds;
      (job.head ? program.heads : program.bodies)
          .push_back(compile_graph(job.xml, job.head ? head : body, properties, folds));
      if (!try_cache([&] { return entry.close(); })) report.from_cache = false;
    }
    if (report.from_cache) return;
    if (options_.on_progress) options_.on_progress(total, total);
    try_cache([&] {
      CacheEntry::prune(options_.cache_folder);
      return true;
    });
  }

  CompiledGraph compile_graph(const std::string& xml, const Bytes& constants, Properties properties,
                              bool folds) const {
    if (!has_static_shapes(target_)) return {xml, constants, device_.id, properties};
    try {
      if (folds) return {xml, constants, device_.id, properties};
    } catch (const Error& error) {
      stop_if_cancelled();
      warn(fmt::format("compiling all layers as one, which is slow, because {}", error.what()));
    }
    properties.emplace_back("NPUW_ONLINE_PIPELINE", "NONE");
    return {xml, constants, device_.id, properties};
  }

  // False without a cache. One that cannot be written is given up, with a warning.
  bool try_cache(const std::function<bool()>& action) {
    try {
      return !options_.cache_folder.empty() && action();
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::cancelled) throw;
      options_.cache_folder.clear();
      warn(fmt::format("compiled graphs will not be kept: {}", error.what()));
      return false;
    }
  }

  Target target_;
  Availability device_;
  std::shared_ptr<ThreadPool> pool_;
  BackendOptions options_;
};

}  // namespace

std::unique_ptr<Backend> make_openvino_backend(Target target, std::shared_ptr<ThreadPool> pool,
                                               BackendOptions options) {
  check_options(options);
  return std::make_unique<OpenvinoBackend>(target, require_device(target, target_name(target)),
                                           std::move(pool), std::move(options));
}

bool is_cached(Target target, const Graph& graph, const CompileOptions& compile_options,
               const BackendOptions& options) {
  check_options(options);
  if (options.cache_folder.empty()) return false;
  const Availability device = probe(target);
  const Blueprint blueprint(target, graph, compile_options, options.chunk_rows);
  return device.available &&
         std::ranges::all_of(
             blueprint.jobs(target, device, options.model_identity),
             [&](const Job& job) { return CacheEntry(options.cache_folder, job.key).exists(); });
}

}  // namespace nybble::openvino
