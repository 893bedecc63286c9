// Input transforms, against the reference back end, which multiplies by the plain rows.

#include "conformance/conformance.h"
#include "support/random_transform.h"

namespace nybble::testing {
namespace {

class Transforms : public Conformance {
 protected:
  Linear linear(int outputs, int inputs, SharedTransform transform) {
    Linear op = random.linear(outputs, inputs, Encoding::sym_int8);
    op.weight.set_transform(std::move(transform));
    return op;
  }

  ValueId embed(int width) {
    return builder.add(Embed{random.table(kVocabulary, width, Encoding::f32)});
  }

  void expect_agreement() {
    const float tolerance =
        GetParam().requantizes ? kByteActivations : GetParam().integer_tolerance;
    EXPECT_TRUE(agree_on_prompt(std::move(builder).finish(), tolerance));
  }

  GraphBuilder builder;
};

TEST_P(Transforms, EachStepAndWidth) {
  ValueId sum = embed(19);
  for (const auto& [width, steps] :
       {std::pair(70, 1), {33, 2}, {64, 4}, {20, 7}, {96, 6}, {1100, 7}}) {
    const Linear op = linear(19, width, random_transform(random, width, steps));
    sum = builder.add(Add{}, {sum, builder.add(op, {embed(width)})});
  }
  builder.add(PickRows{}, {sum});
  expect_agreement();
}

TEST_P(Transforms, ProductsOfOneInputMayShareOneOrDiffer) {
  constexpr int kWidth = 72;
  const ValueId x = embed(kWidth);
  const SharedTransform shared = random_transform(random, kWidth);
  const auto gated = [&](SharedTransform gate, SharedTransform up) {
    const ValueId first = builder.add(linear(19, kWidth, std::move(gate)), {x});
    return builder.add(Gate{}, {first, builder.add(linear(19, kWidth, std::move(up)), {x})});
  };
  const ValueId same = gated(shared, shared);
  const ValueId different = gated(random_transform(random, kWidth), nullptr);
  builder.add(PickRows{}, {builder.add(Add{}, {same, different})});
  expect_agreement();
}

TEST_P(Transforms, ATiedMatrixEmbedsAndIsTheHead) {
  const Linear head = linear(kVocabulary, 70, random_transform(random, 70));
  const ValueId x = builder.add(PickRows{}, {builder.add(Embed{head.weight})});
  builder.add(head, {builder.add(random.norm(70), {x})});
  expect_agreement();
}

TEST_P(Transforms, InExperts) {
  if (GetParam().target) GTEST_SKIP() << "experts run only on the CPU";
  Experts op{.chosen = 2};
  for (int expert = 0; expert < 4; ++expert) {
    const SharedTransform up = random_transform(random, 40);
    op.experts.push_back({linear(70, 40, expert == 0 ? random_transform(random, 40) : up).weight,
                          linear(70, 40, up).weight,
                          linear(40, 70, random_transform(random, 70)).weight});
  }
  builder.add(PickRows{}, {builder.add(op, {embed(40), embed(4)})});
  expect_agreement();
}

INSTANTIATE_TEST_SUITE_P(All, Transforms, ::testing::ValuesIn(subjects()),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace nybble::testing
