#include "chat/fingerprint.h"

#include <fmt/format.h>

#include <mutex>
#include <span>
#include <vector>

#include "base/cancellable.h"
#include "base/overloaded.h"
#include "base/throwing_loop.h"
#include "load/model_state.h"
#include "media/digest.h"

namespace nybble {
namespace {

std::string hex_digest(const auto& values) {
  const auto bytes = std::as_bytes(std::span(values));
  const media::Digest digest =
      media::digest_of({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

// By its effect, since its frequencies come from powers whose last bits differ between systems.
std::string describe_rotary(const Rotary& rotary) {
  std::vector<float> cosines(rotary.pairs());
  std::vector<float> sines(rotary.pairs());
  rotary.angles({{1, 1, 1}, 1, 2}, cosines, sines);
  return fmt::format("{:.1e} {}", fmt::join(sines, " "), rotary.distance());
}

// The numbers of an op that are in no matrix.
std::string describe_op(const Op& any) {
  return std::visit(
      Overloaded{[](const Embed& op) { return fmt::format("{}", op.scale); },
                 [](const Linear& op) { return hex_digest(op.bias); },
                 [](const Norm& op) {
                   return fmt::format("{} {} {}", op.epsilon, hex_digest(op.gain),
                                      hex_digest(op.bias));
                 },
                 [](const Rotate& op) { return describe_rotary(op.rotary); },
                 [](const Attention& op) {
                   return fmt::format("{} {} {} {}", op.kv_heads, op.scale, op.window, op.soft_cap);
                 },
                 [](const Activate& op) { return std::to_string(static_cast<int>(op.activation)); },
                 [](const Gate& op) { return std::to_string(static_cast<int>(op.activation)); },
                 [](const Experts& op) { return std::to_string(op.chosen); },
                 [](const Convolve& op) { return hex_digest(op.weights); },
                 [](const DeltaRule& op) { return hex_digest(op.step_bias); },
                 [](const Scale& op) { return fmt::format("{}", op.factor); },
                 [](const auto& /*op*/) { return std::string(); }},
      any);
}

std::string compute_fingerprint(const Graph& graph, int threads, const std::stop_token& stop) {
  ThreadPool pool(threads);
  std::vector<PackedMatrix> matrices;
  for (const Weight& weight : graph.weights()) {
    end_if_stopped(stop);
    matrices.push_back(weight.pack(pool));
  }
  std::vector<std::string> lines(matrices.size());
  for_each_throwing(pool, static_cast<int>(matrices.size()), [&](int index, int) {
    end_if_stopped(stop);
    const PackedMatrix& matrix = matrices[index];
    const std::size_t bytes =  // an embedding that is left on disk has none
        matrix.data != nullptr ? packed_bytes(matrix.encoding, matrix.rows, matrix.columns) : 0;
    lines[index] = hex_digest(std::span(matrix.data, bytes));
  });
  for (const Node& node : graph.nodes) {
    lines.push_back(fmt::format("{} {} {}", op_name(node.op), node.width, describe_op(node.op)));
  }
  return hex_digest(fmt::format("{}", fmt::join(lines, "\n")));
}

}  // namespace

std::string model_fingerprint(Model::State& state, const std::stop_token& stop) {
  // It is not held during the work, so no call waits for another that it cannot stop.
  static std::mutex mutex;
  std::string& known = state.fingerprint;
  if (const std::scoped_lock lock(mutex); !known.empty()) return known;
  std::string computed;
  state.files.reading(
      [&] { computed = compute_fingerprint(state.graph(), state.info.threads, stop); });
  const std::scoped_lock lock(mutex);
  known = computed;
  return computed;
}

}  // namespace nybble
