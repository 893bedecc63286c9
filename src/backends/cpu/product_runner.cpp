#include "backends/cpu/product_runner.h"

#include <algorithm>
#include <utility>

#include "base/checked.h"

namespace nybble::cpu {
namespace {

// Eight CodeBlocks end on a cache line, so two threads do not write to the same one.
constexpr int kRowsQuantizedTogether = 8;
constexpr int kValuesQuantizedTogether = 4096;

int panels_of(const Product& product) { return divide_up(product.main.weight.rows, kPanelRows); }
int matrices_of(const Product& product) { return product.gated.weight.data != nullptr ? 2 : 1; }

// Calls body(job, task) for each of the count(job) tasks of each job, in one parallel region.
template <typename Count, typename Body>
void for_tasks(ThreadPool& pool, std::span<ProductRunner::Job> jobs, const Count& count,
               const Body& body) {
  int tasks = 0;
  for (ProductRunner::Job& job : jobs) job.first_task = std::exchange(tasks, tasks + count(job));
  pool.for_each(tasks, [&](int task, int) {
    const auto job = std::ranges::upper_bound(jobs, task, {}, &ProductRunner::Job::first_task) - 1;
    body(*job, task - job->first_task);
  });
}

}  // namespace

ProductRunner::ProductRunner(const Kernels& kernels, ThreadPool& pool, int max_rows,
                             int max_columns)
    : kernels_(kernels), pool_(pool), codes_(bytes(max_rows, max_columns)) {}

std::size_t ProductRunner::bytes(int max_rows, int max_columns) {
  return sizeof(CodeBlock) * max_rows * divide_up(max_columns, kBlockColumns);
}

void ProductRunner::run(std::span<Job> jobs) {
  const int columns = jobs.front().products.front().main.weight.columns;
  const std::size_t blocks = divide_up(columns, kBlockColumns);
  const auto bands_of = [](const Job& job) { return divide_up(job.rows, kBandRows); };
  const auto groups_of = [](const Job& job) { return divide_up(job.rows, kRowsQuantizedTogether); };
  int rows = 0;
  int groups = 0;
  int panels = 0;  // once for each band
  for (Job& job : jobs) {
    job.codes = codes_.as<CodeBlock>() + rows * blocks;
    rows += job.rows;
    groups += groups_of(job);
    for (const Product& p : job.products) panels += panels_of(p) * matrices_of(p) * bands_of(job);
  }

  // A few rows are cut by columns too, or one thread would do them all.
  const int piece =
      groups >= pool_.threads()
          ? columns
          : round_up(kValuesQuantizedTogether / std::min(rows, kRowsQuantizedTogether),
                     8 * kBlockColumns);
  const auto quantizing_tasks = [&](const Job& job) {
    const auto needs_codes = [](const Product& p) { return is_integer(p.main.weight.encoding); };
    return std::ranges::any_of(job.products, needs_codes)
               ? groups_of(job) * divide_up(columns, piece)
               : 0;
  };
  for_tasks(pool_, jobs, quantizing_tasks, [&](const Job& job, int task) {
    const int first = task % groups_of(job) * kRowsQuantizedTogether;
    const int column = task / groups_of(job) * piece;
    const int band_start = first - first % kBandRows;
    const std::size_t stride = std::min(kBandRows, job.rows - band_start);
    CodeBlock* out = job.codes + band_start * blocks + column / kBlockColumns * stride;
    for (int row = first; row < std::min(job.rows, first + kRowsQuantizedTogether); ++row) {
      kernels_.quantize(job.input.data + row * job.input.stride + column,
                        std::min(piece, columns - column), out + row % kBandRows, stride);
    }
  });

  // A small matrix on many threads takes smaller units, or some threads would get none.
  const int unit_panels = panels >= 3 * kUnitPanels * pool_.threads() ? kUnitPanels : 2;
  const auto multiplying_tasks = [&](const Job& job) {
    int units = 0;
    for (Product& product : job.products) {
      units += product.units = divide_up(panels_of(product), unit_panels / matrices_of(product));
    }
    return units * bands_of(job);
  };
  // A unit's bands follow one another, so its weights come from memory once.
  for_tasks(pool_, jobs, multiplying_tasks, [&](const Job& job, int task) {
    int unit = task / bands_of(job);
    const Product* product = job.products.data();
    while (unit >= product->units) unit -= (product++)->units;
    const int first_row = task % bands_of(job) * kBandRows;
    kernels_.multiply(*product,
                      {first_row, std::min(kBandRows, job.rows - first_row), job.input,
                       job.codes + first_row * blocks},
                      unit);
  });
}

}  // namespace nybble::cpu
