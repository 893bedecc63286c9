// Each op alone, at odd sizes, against the reference back end.

#include <gtest/gtest.h>

#include "backends/cpu/dispatch.h"
#include "backends/reference/reference_backend.h"
#include "backends/subjects.h"
#include "nybble/error.h"
#include "support/random_codes.h"
#include "support/run_graph.h"

namespace nybble::testing {
namespace {

constexpr int kVocabulary = 41;
constexpr std::array kActivations = {Activation::silu, Activation::gelu_tanh, Activation::gelu_erf,
                                     Activation::relu};
constexpr std::array kCommonEncodings = {Encoding::sym_int4, Encoding::sym_int8, Encoding::fp16,
                                         Encoding::bf16, Encoding::f32};

class Kernel : public ::testing::TestWithParam<Subject> {
 protected:
  ValueId input(int width, float deviation = 1) {
    return graph.add(Embed{RandomSource::weight_of(random.floats(kVocabulary * width, deviation),
                                                   width, Encoding::f32)});
  }

  // Rows that 8-bit activations hold exactly, so that integer products can be checked as tightly as
  // float ones: each block is a scale times whole numbers, one of which is 127 or -127.
  ValueId exact_input(int width, bool extreme = false) {
    std::vector<float> values;
    for (int row = 0; row < kVocabulary; ++row) {
      float scale = 0;
      for (int column = 0; column < width; ++column) {
        const bool first = column % kBlockColumns == 0;
        if (first) scale = static_cast<float>(random.between(-9, 9)) / 512;
        values.push_back(scale *
                         static_cast<float>(first || extreme ? 127 : random.between(-127, 127)));
      }
    }
    return graph.add(Embed{RandomSource::weight_of(values, width, Encoding::f32)});
  }

  void expect_reference(ValueId output, int rows, float tolerance = 2e-5F,
                        CacheType cache = CacheType::f32) {
    graph.add(PickRows{}, {output});
    const Graph built = std::exchange(graph, {}).finish();
    const auto tokens = random.tokens(rows, kVocabulary);
    const auto run = [&](Backend& backend) {
      return run_whole(*backend.compile(built, {kTestLimits, cache}), built.output_width(), tokens);
    };
    EXPECT_TRUE(all_near(run(*subject), run(*reference), tolerance))
        << rows << " rows of " << built.output_width();
  }

  RandomSource random{7};
  GraphBuilder graph;
  std::unique_ptr<Backend> subject = GetParam().make(2);
  std::unique_ptr<Backend> reference = make_reference_backend(std::make_shared<ThreadPool>(1));
};

TEST_P(Kernel, Linear) {
  for (const Encoding encoding : kCommonEncodings) {
    SCOPED_TRACE(encoding_name(encoding));
    for (const int rows : {1, 2, 3, 4, 5, 6, 7, 8, 9, 14, 15, 64, 65, 139}) {
      const int inputs = random.between(1, 150);
      const Linear op = random.linear(random.between(1, rows < 9 ? 450 : 100), inputs, encoding);
      expect_reference(graph.add(op, {exact_input(inputs)}), rows);
    }
  }
}

// 15 rows take a tile of every size. A row's bits must not depend on which it falls in.
TEST_P(Kernel, LinearOnAnyCodes) {
  for (const Encoding encoding : quantized_encodings()) {
    SCOPED_TRACE(encoding_name(encoding));
    const int inputs = random.between(257, 420);
    const Linear op{coded_weight(random, encoding, random.between(17, 40), inputs)};
    graph.add(PickRows{}, {graph.add(op, {exact_input(inputs)})});
    const Graph built = std::exchange(graph, {}).finish();
    const int outputs = built.output_width();
    const auto tokens = random.tokens(15, kVocabulary);
    const auto executor = subject->compile(built, {kTestLimits});
    const std::vector<float> together = run_whole(*executor, outputs, tokens);
    EXPECT_TRUE(all_near(
        together, run_whole(*reference->compile(built, {kTestLimits}), outputs, tokens), 1e-4F));
    EXPECT_EQ(run_chunks(*executor, outputs, tokens, [] { return 1; }), together);
  }
}

TEST_P(Kernel, LinearOnLongRows) {
  for (const int rows : {1, 7}) {
    const Linear op = random.linear(19, 4300, Encoding::sym_int4);
    expect_reference(graph.add(op, {exact_input(4300)}), rows, 1e-4F);
  }
}

// A row for each end of the levels, times activations that are all 127.
TEST_P(Kernel, LinearDoesNotSaturate) {
  for (const Encoding encoding : all_encodings()) {
    if (!is_integer(encoding)) continue;
    SCOPED_TRACE(encoding_name(encoding));
    const std::span<const float> level = levels(encoding);
    std::vector rows(2, random_codes(random, encoding, 64));
    std::ranges::fill(rows[0].codes, std::ranges::min_element(level) - level.begin());
    std::ranges::fill(rows[1].codes, std::ranges::max_element(level) - level.begin());
    const Linear op{Weight("ends", std::make_shared<ListedRows>(rows))};
    expect_reference(graph.add(op, {exact_input(64, true)}), 9, 1e-4F);
  }
}

TEST_P(Kernel, LinearRoundsActivationsToEightBits) {
  const Linear op = random.linear(50, 200, Encoding::sym_int8);
  expect_reference(graph.add(op, {input(200)}), 20, 0.03F);
}

TEST_P(Kernel, LinearKeepsActivationsBeyondHalfPrecision) {
  for (const Encoding encoding : kCommonEncodings) {
    const ValueId huge = graph.add(random.linear(50, 70, encoding), {input(70, 1e7F)});
    expect_reference(graph.add(random.norm(50), {huge}), 5, 0.05F);
  }
}

TEST_P(Kernel, FusedProducts) {
  for (const Encoding encoding : kCommonEncodings) {
    for (const Activation activation : kActivations) {
      const int inputs = random.between(1, 100);
      const int outputs = random.between(1, 250);
      const ValueId x = exact_input(inputs);
      const auto project = [&](Encoding type) {
        return graph.add(random.linear(outputs, inputs, type), {x});
      };
      const ValueId gated = graph.add(Gate{activation}, {project(encoding), project(encoding)});
      const ValueId plain = graph.add(Activate{activation}, {project(Encoding::sym_int8)});
      const ValueId mixed =
          graph.add(Gate{activation}, {project(encoding), project(Encoding::fp16)});
      const ValueId sum = graph.add(Add{}, {project(encoding), gated});
      const ValueId chained = graph.add(Add{}, {sum, project(encoding)});
      expect_reference(graph.add(Add{}, {graph.add(Add{}, {chained, plain}), mixed}),
                       random.between(1, 20), 5e-5F);
    }
  }
}

TEST_P(Kernel, Activations) {
  for (const Activation activation : kActivations) {
    for (const float deviation : {0.1F, 3.0F, 1e4F}) {
      const int width = random.between(1, 70);
      expect_reference(graph.add(Activate{activation}, {input(width, deviation)}), 9);
      expect_reference(graph.add(Gate{activation}, {input(width, deviation), input(width)}), 9);
    }
  }
}

TEST_P(Kernel, Norm) {
  for (int round = 0; round < 12; ++round) {
    const int size = random.between(3, 90);
    expect_reference(graph.add(random.norm(size), {input(size * random.between(1, 3))}), 7);
  }
}

TEST_P(Kernel, Rotate) {
  for (int round = 0; round < 8; ++round) {
    const int pairs = random.between(1, 40);
    const Rotate op{2 * pairs + (round % 2) * 5, RandomSource::plain_rotary(pairs)};
    expect_reference(graph.add(op, {input(op.head_size * random.between(1, 3))}), 170);
  }
}

TEST_P(Kernel, Attention) {
  struct Case {
    int kv_heads, group, head_size, window, rows;
  };
  for (const Case c : {Case{1, 1, 2, 0, 530}, Case{2, 7, 14, 0, 70}, Case{1, 3, 64, 0, 270},
                       Case{1, 2, 150, 0, 67}, Case{2, 1, 20, 1, 40}, Case{1, 2, 16, 37, 600},
                       Case{1, 1, 8, 300, 700}, Case{1, 300, 4, 0, 5}}) {
    for (const CacheType cache : {CacheType::f16, CacheType::f32}) {
      const Attention op{c.kv_heads * c.group, c.kv_heads, c.head_size, 0.4F, c.window};
      const int kv_width = c.kv_heads * c.head_size;
      const ValueId out =
          graph.add(op, {input(kv_width * c.group), input(kv_width), input(kv_width)});
      expect_reference(out, c.rows, 5e-5F, cache);
    }
  }
}

TEST_P(Kernel, AttentionClampsWhatHalfPrecisionCannotHold) {
  const Attention op{.heads = 1, .kv_heads = 1, .head_size = 8, .scale = 1e-6F};
  const ValueId out = graph.add(op, {input(8), input(8, 1e6F), input(8, 1e6F)});
  expect_reference(graph.add(random.norm(8), {out}), 30, 1e-3F, CacheType::f16);
}

TEST_P(Kernel, AttentionRefusesValuesThatAreNotFinite) {
  const Attention op{.heads = 1, .kv_heads = 1, .head_size = 8};
  const ValueId huge = input(8, 1e30F);
  const ValueId infinite = graph.add(Gate{Activation::relu}, {huge, huge});
  EXPECT_THROW(expect_reference(graph.add(op, {input(8), input(8), infinite}), 5), Error);
}

INSTANTIATE_TEST_SUITE_P(Cpu, Kernel, ::testing::ValuesIn(cpu_subjects()),
                         ::testing::PrintToStringParamName());

TEST(StartUpCheck, RefusesKernelsThatComputeWrongly) {
  cpu::Kernels broken = cpu::portable_kernels();
  EXPECT_NO_THROW(cpu::check_kernels(broken));
  broken.quantize = [](const float* x, int columns, cpu::CodeBlock* out, std::size_t stride) {
    cpu::portable_kernels().quantize(x, columns, out, stride);
    out->start_8 += 8;
  };
  EXPECT_THROW(cpu::check_kernels(broken), Error);
}

}  // namespace
}  // namespace nybble::testing
