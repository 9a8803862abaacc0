#include "support.h"

namespace foveal::testing {
namespace {

TEST_F(Operators, DeformConv3d) {
  const at::Tensor input = random({1, 2, 3, 3, 4}), weight = random({3, 2, 1, 3, 1}), offset = random({1, 9, 3, 1, 4});
  const at::Tensor still = at::zeros({1, 9, 3, 3, 4}, at::kDouble), grad = random({1, 3, 3, 1, 4});
  EXPECT_TRUE(is_close(deform_conv3d(input, weight, still, {}, {}, "same"), at::conv3d(input, weight, {}, 1, "same")));
  EXPECT_TRUE(is_close(
      deform_conv2d(input.select(2, 0), weight.select(2, 0), still.select(2, 0).narrow(1, 0, 6), {}, {}, "same"),
      at::conv2d(input.select(2, 0), weight.select(2, 0), {}, 1, "same")));
  EXPECT_TRUE(is_refused([&] { deform_conv3d(input, weight, still, {}, {}, "full"); }, "padding"));
  expect_derivatives([](const Tensors& x) { return deform_conv3d(x[0], x[1], x[2]); }, {input, weight, offset});
  const auto gradients = deform_conv3d_backward(grad, input, weight, offset, {}, {1, 1, 1}, {0, 0, 0}, {1, 1, 1}, 1, 1);
  EXPECT_TRUE(is_close((std::get<1>(gradients) * weight).sum(), (deform_conv3d(input, weight, offset) * grad).sum()));
}

}  // namespace
}  // namespace foveal::testing
