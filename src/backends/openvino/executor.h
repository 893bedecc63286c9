#pragma once

#include <memory>
#include <vector>

#include "backends/openvino/frames.h"
#include "backends/openvino/lowering.h"
#include "backends/openvino/openvino_backend.h"
#include "backends/openvino/runtime.h"
#include "backends/openvino/shapes.h"

namespace nybble::openvino {

struct Program {
  Target target = Target::gpu;
  Limits limits;
  Shapes shapes;
  Ports ports;
  std::vector<PackedMatrix> tables;   // for ports.embeddings
  std::vector<CompiledGraph> bodies;  // for shapes.bodies
  std::vector<CompiledGraph> heads;   // for shapes.heads
  CompileReport report;
};

// The size of the buffers from which the host feeds the graphs.
std::size_t input_bytes(const Ports& ports, const Shapes& shapes, const Limits& limits);

std::unique_ptr<Executor> make_executor(Program program, Frames frames);

}  // namespace nybble::openvino
