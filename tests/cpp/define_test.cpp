// Operators defined here show what a new one gets from define().
#include "layer/operator.h"
#include "support.h"

namespace foveal::testing {
namespace {

at::Tensor square(const at::Tensor& x) {
  return x * x;
}

class SquareRules final : public Rules {
 public:
  SquareRules() : Rules({"y"}) {}

  bool saves(Name /*name*/, const Wanted& /*wanted*/, const Values& /*produced*/) const override { return true; }
  Values vjp(const Call& call, const Values& gradients, const Wanted& /*wanted*/) const override {
    return scaled(call, "x", gradients["y"]);
  }
  Values jvp(const Call& call, const Values& tangents, const Wanted& /*wanted*/) const override {
    return scaled(call, "y", tangents["x"]);
  }

 private:
  static Values scaled(const Call& call, Name name, const c10::IValue& value) {
    Values values;
    values.set(name, 2 * call["x"].toTensor() * value.toTensor());
    return values;
  }
};

TORCH_LIBRARY(foveal_test, library) {
  define<square>(library, {"without_rules(Tensor x) -> Tensor"});
  define<square>(library, {"with_rules(Tensor x) -> Tensor", std::make_shared<SquareRules>()});
}

TEST(Define, WithoutRulesForwardRunsAndBackwardRaises) {
  const at::Tensor y = invoke_for_tensor("foveal_test::without_rules", at::full({2}, 3.0).requires_grad_());
  EXPECT_TRUE(is_close(y, at::full({2}, 9.0)));
  EXPECT_TRUE(is_refused([&] { y.sum().backward(); }, "not implemented"));
}

TEST(Define, WithoutRulesForwardModeRaises) {
  const uint64_t level = torch::autograd::forward_ad::enter_dual_level();
  const at::Tensor dual = at::_make_dual(at::ones({2}), at::ones({2}), int64_t(level));
  EXPECT_TRUE(is_refused([&] { invoke_for_tensor("foveal_test::without_rules", dual); }, "forward AD"));
  torch::autograd::forward_ad::exit_dual_level(level);
}

TEST(Define, RulesGiveDerivativesOfAnyOrder) {
  at::manual_seed(0);
  expect_derivatives([](const Tensors& x) { return invoke_for_tensor("foveal_test::with_rules", x[0]); },
                     {at::randn({4}, at::kDouble)}, 3);
}

TEST(Define, ChangingASavedTensorIsNoticed) {
  const at::Tensor x = at::ones({2}).requires_grad_().clone();
  const at::Tensor y = invoke_for_tensor("foveal_test::with_rules", x);
  x.add_(1);
  EXPECT_TRUE(is_refused([&] { y.sum().backward(); }, "modified by an inplace operation"));
}

}  // namespace
}  // namespace foveal::testing
