#include "devices/encoder_device.h"

#include "devices/device_context.h"

namespace nybble {

EncoderDevice::EncoderDevice(const std::string& name, const std::string& identity,
                             const std::shared_ptr<ThreadPool>& pool, const LoadOptions& options)
    : device_(open_device(name, identity, pool, options)), pool_(pool) {}

MemoryPlan EncoderDevice::plan(const Graph& graph, const CompileOptions& options) const {
  MemoryPlan plan = device_.backend->plan(graph, options);
  if (!is_our_device(device_.name)) plan.weights += graph.weight_bytes();  // for the check
  return plan;
}

std::unique_ptr<Executor> EncoderDevice::compile(const Graph& graph,
                                                 const CompileOptions& options) {
  if (is_our_device(device_.name)) return device_.backend->compile(graph, options);
  return placement::compile_checked(make_testbed(graph, options, pool_), device_).executor;
}

}  // namespace nybble
