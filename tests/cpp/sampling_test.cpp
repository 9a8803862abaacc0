#include "bfloat16.h"
#include "support.h"

namespace foveal::testing {
namespace {

TEST_F(Operators, GridSample) {
  const at::Tensor input = random({2, 3, 6, 7}), grid = random({2, 2, 3, 2}), grad = random({2, 3, 2, 3});
  EXPECT_TRUE(is_close(grid_sample(input, grid, 2, 1, false), at::grid_sampler(input, grid, 2, 1, false)));
  const auto [grad_input, grad_grid] = grid_sample_backward(grad, input, grid, 0, 0, true, {false, true});
  EXPECT_FALSE(grad_input.defined());
  EXPECT_TRUE(
      is_close(grad_grid, std::get<1>(at::grid_sampler_2d_backward(grad, input, grid, 0, 0, true, {true, true}))));
}

TEST_F(Operators, Warp) {
  const at::Tensor shift = rows_of(3, {1, 0, 0.5, 0, 1, 0}),
                   tilt = rows_of(3, {0.9, 0.13, 0.3, -0.2, 1.1, 0.7, 0.03, 0.02, 1});
  EXPECT_TRUE(
      is_close(warp(ramp(), shift, {1, 8}, 0, 0, {9}).flatten(), at::tensor({0.5, 1.5, 2.5, 3.5, 4.5, 5.5, 6.5, 8.0})));
  EXPECT_TRUE(
      at::equal(warp(ramp().mul(2).to(at::kByte), shift, {1, 3}).flatten(), at::tensor({1, 3, 5}).to(at::kByte)));
  const auto [for_input, for_matrix] =
      warp_backward(at::ones({1, 1, 1, 2}, at::kDouble), ramp(), shift, 0, 0, {}, {false, true});
  EXPECT_FALSE(for_input.defined());
  EXPECT_TRUE(is_close(for_matrix, rows_of(3, {1, 0, 2, 0, 0, 0})));
}

TEST_F(Operators, Resize) {
  const at::Tensor input = random({2, 3, 6, 37}), resized = at::upsample_bicubic2d(input, {9, 20}, false);
  EXPECT_TRUE(is_close(resize(input, {9, 20}, "bicubic"), resized));
  EXPECT_TRUE(is_close(resize_backward(resized, {6, 37}),
                       at::upsample_bilinear2d_backward(resized, {9, 20}, input.sizes(), false)));
  EXPECT_TRUE(at::equal(resize_threshold(input, {9, 20}, 0.5, "bicubic"), resized.gt(0.5)));
  EXPECT_TRUE(at::equal(resize_argmax(input, {9, 20}, "bicubic"), resized.argmax(1)));
}

TEST_F(Operators, FlowWarp) {
  const at::Tensor flow = at::full({1, 2, 2, 2}, 0.25, at::kDouble);
  EXPECT_TRUE(is_close(flow_warp(ramp(), flow)[0][0], rows_of(2, {0.25, 1.25, 0.25, 1.25})));
  const at::Tensor slopes = std::get<1>(flow_warp_backward(at::ones({1, 1, 2, 2}, at::kDouble), ramp(), flow));
  EXPECT_TRUE(is_close(slopes.sum({0, 2, 3}), at::tensor({4, 0})));
}

TEST_F(Operators, Splat) {
  const at::Tensor input = random({2, 3, 4, 5}), flow = random({2, 2, 4, 5}), grad = random({2, 3, 4, 5});
  EXPECT_TRUE(is_close(splat(input, flow), std::get<0>(flow_warp_backward(input, grad, flow))));
  EXPECT_TRUE(is_close(std::get<0>(splat_backward(grad, input, flow)), flow_warp(grad, flow)));
}

TEST_F(Operators, Correlation) {
  const at::Tensor first = random({2, 3, 4, 5}), second = random({2, 3, 4, 5}), grad = random({2, 1, 1, 4, 5});
  EXPECT_TRUE(is_close(correlation(first, second, 2).select(1, 2).select(1, 2), (first * second).sum(1)));
  EXPECT_TRUE(is_close(correlation(first, second, {0, 2}), correlation(first, second, 2).narrow(1, 2, 1)));
  EXPECT_TRUE(is_close(std::get<1>(correlation_backward(grad, first, second, 0)), first * grad.squeeze(1)));
}

TEST_F(Operators, LookupWithBfloat16Products) {
  expect_bfloat16_products([](const Tensors& x) { return correlation(x[0], x[1], 3, x[2]); },
                           {random({1, 64, 5, 9}), random({1, 64, 11, 12}), 5 + random({1, 2, 5, 9}) / 2}, 2);
}

}  // namespace
}  // namespace foveal::testing
