#include "bfloat16.h"
#include "support.h"

namespace foveal::testing {
namespace {

TEST_F(Operators, DeformConv2d) {
  const Tensors point{random({1, 2, 4, 4}), random({3, 2, 2, 2})};
  const at::Tensor still = at::zeros({1, 8, 3, 3}, at::kDouble), grad = random({1, 3, 3, 3});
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

TEST_F(Operators, DeformConv3d) {
  const at::Tensor input = random({1, 2, 3, 3, 4}), weight = random({3, 2, 1, 3, 1}), offset = random({1, 9, 3, 1, 4});
  const at::Tensor still = at::zeros({1, 9, 3, 3, 4}, at::kDouble), grad = random({1, 3, 3, 1, 4});
  EXPECT_TRUE(is_close(deform_conv3d(input, weight, still, {}, {}, "same"), at::conv3d(input, weight, {}, 1, "same")));
  EXPECT_TRUE(is_close(
      deform_conv2d(input.select(2, 0), weight.select(2, 0), still.select(2, 0).narrow(1, 0, 6), {}, {}, "same"),
      at::conv2d(input.select(2, 0), weight.select(2, 0), {}, 1, "same")));
  EXPECT_TRUE(is_refused([&] { deform_conv3d(input, weight, still, {}, {}, "full"); }, "padding"));
  const auto gradients = deform_conv3d_backward(grad, input, weight, offset, {}, {1, 1, 1}, {0, 0, 0}, {1, 1, 1}, 1, 1);
  EXPECT_TRUE(is_close((std::get<1>(gradients) * weight).sum(), (deform_conv3d(input, weight, offset) * grad).sum()));
}

TEST_F(Operators, DeformAttn) {
  const at::Tensor shapes = at::tensor({2, 3}).view({1, 2}), starts = at::tensor({0});
  const auto attend = [&](const Tensors& x) { return deform_attn(x[0], shapes, starts, x[1], x[2]); };
  const Tensors point{random({1, 6, 2, 3}), at::rand({1, 4, 2, 1, 2, 2}, at::kDouble), random({1, 4, 2, 1, 2})};
  const at::Tensor grad = random({1, 4, 6});
  const auto gradients = deform_attn_backward(grad, point[0], shapes, starts, point[1], point[2]);
  EXPECT_TRUE(is_close((std::get<2>(gradients) * point[2]).sum(), (attend(point) * grad).sum()));
}

TEST_F(Operators, DeformAggregate) {
  const auto aggregate = [](const Tensors& x) { return deform_aggregate(x[0], x[1], x[2], {2, 2}); };
  const Tensors point{random({1, 3, 4, 6}), random({1, 2, 3, 2, 4, 2}), random({1, 2, 3, 2, 4})};
  const at::Tensor grad = random({1, 2, 3, 6});
  const auto gradients =
      deform_aggregate_backward(grad, point[0], point[1], point[2], {2, 2}, {1, 1}, {0, 0}, {1, 1}, 1);
  EXPECT_TRUE(is_close((std::get<2>(gradients) * point[2]).sum(), (aggregate(point) * grad).sum()));
}

}  // namespace
}  // namespace foveal::testing
