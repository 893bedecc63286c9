#include "backends/cpu/product_runner.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/checked.h"
#include "quant/input_transform.h"

namespace nybble::cpu {
namespace {

// Eight CodeBlocks end on a cache line, so two threads do not write to the same one.
constexpr int kRowsQuantizedTogether = 8;
constexpr int kValuesQuantizedTogether = 4096;

int panels_of(const Product& product) { return divide_up(product.main.weight.rows, kPanelRows); }
int matrices_of(const Product& product) { return product.gated.weight.data != nullptr ? 2 : 1; }

bool needs_codes(const Product& product) { return is_integer(product.main.weight.encoding); }

// The input transform of the job's first integer product. Float products read the plain input.
const InputTransform* transform_of(const ProductRunner::Job& job) {
  const auto first = std::ranges::find_if(job.products, needs_codes);
  return first == job.products.end() ? nullptr : first->main.weight.transform.get();
}

bool shares_codes(const ProductRunner::Job& job) {
  return std::ranges::all_of(job.products, [first = transform_of(job)](const Product& product) {
    return !needs_codes(product) || same_transform(first, product.main.weight.transform.get());
  });
}

// Columns [first, end) of one row, to every `stride`-th block of `out`.
void quantize_input(const Kernels& kernels, const InputTransform* transform, const float* x,
                    int first, int end, CodeBlock* out, std::size_t stride) {
  if (transform == nullptr) return kernels.quantize(x + first, end - first, out, stride);
  constexpr int kPiece = 1024;
  alignas(64) std::array<float, kPiece> piece;
  for (; first < end; first += kPiece, out += kPiece / kBlockColumns * stride) {
    const int count = std::min(kPiece, end - first);
    transform->apply(x, first, std::span(piece).first(count));
    kernels.quantize(piece.data(), count, out, stride);
  }
}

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
  if (std::ranges::all_of(jobs, shares_codes)) return run_together(jobs);
  for (const Job& job : jobs) {
    for (Product& product : job.products) {
      Job alone{{&product, 1}, job.input, job.rows};
      run_together({&alone, 1});
    }
  }
}

void ProductRunner::run_together(std::span<Job> jobs) {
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
      quantize_input(kernels_, transform_of(job), job.input.data + row * job.input.stride, column,
                     std::min(column + piece, columns), out + row % kBandRows, stride);
    }
  });

  // A small matrix on many threads takes smaller units, or some threads would get none.
  const int unit_panels = panels >= 3 * kUnitPanels * pool_.threads() ? kUnitPanels : 2;
  const auto multiplying_tasks = [&](const Job& job) {
    int units = 0;
    for (Product& product : job.products) {
      const bool streamed = job.rows <= kFewRows && needs_codes(product);
      const int most = streamed ? std::min(unit_panels, kernels_.streams) : unit_panels;
      units += product.units = divide_up(panels_of(product), most / matrices_of(product));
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
