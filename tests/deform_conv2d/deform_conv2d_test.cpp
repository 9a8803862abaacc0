#include "bfloat16.h"
#include "support.h"

namespace foveal::testing {
namespace {

TEST_F(Operators, DeformConv2d) {
  const auto convolve = [](const Tensors& x) {
    return deform_conv2d(x[0], x[1], x[2], x[3], x[4], 1, 1, 0, 0, 1, 1, 1, 1, true);
  };
  const Tensors point{random({1, 2, 4, 4}), random({3, 2, 2, 2}), random({1, 8, 3, 3}), random({1, 4, 3, 3}),
                      random({3})};
  expect_derivatives(convolve, point);
  const at::Tensor still = at::zeros_like(point[2]), grad = random({1, 3, 3, 3});
  EXPECT_TRUE(is_close(deform_conv2d(point[0], point[1], still, {}, {}, 1, 1, 0, 0, 1, 1, 1, 1, false),
                       at::conv2d(point[0], point[1])));
  const auto gradients = deform_conv2d_backward(grad, point[0], point[1], still, {}, 1, 1, 0, 0, 1, 1, 1, 1, false);
  EXPECT_TRUE(is_close(std::get<0>(gradients), at::conv_transpose2d(grad, point[1])));
}

TEST_F(Operators, DeformConv2dWithBfloat16Products) {
  const auto convolve = [](const Tensors& x) {
    return deform_conv2d(x[0], x[1], x[2], x[3], x[4], 1, 1, 1, 1, 1, 1, /*groups=*/2, 1, true);
  };
  expect_bfloat16_products(
      convolve,
      {random({1, 128, 7, 10}), random({64, 64, 3, 3}), random({1, 18, 7, 10}), random({1, 9, 7, 10}), random({64})},
      2);
}

}  // namespace
}  // namespace foveal::testing
