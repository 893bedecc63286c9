#pragma once

#include <span>

#include "backends/cpu/kernels/kernels.h"
#include "base/buffer.h"
#include "base/thread_pool.h"

namespace nybble::cpu {

// Shares products between the threads.
class ProductRunner {
 public:
  // The products of one input.
  struct Job {
    std::span<Product> products;
    Rows input;
    int rows = 0;

    // The runner sets these.
    CodeBlock* codes = nullptr;
    int first_task = 0;
  };

  ProductRunner(const Kernels& kernels, ThreadPool& pool, int max_rows, int max_columns);

  static std::size_t bytes(int max_rows, int max_columns);

  // Runs the jobs in shared parallel regions. Their inputs must have one width, and at most
  // max_rows rows in all. Sets each product's `units`.
  void run(std::span<Job> jobs);
  void run(std::span<Product> products, Rows input, int rows) {
    Job job{products, input, rows};
    run({&job, 1});
  }

 private:
  // Each job's input is transformed and quantized once, for all its products.
  void run_together(std::span<Job> jobs);

  const Kernels& kernels_;
  ThreadPool& pool_;
  Buffer codes_;
};

}  // namespace nybble::cpu
