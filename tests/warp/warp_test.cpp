#include "support.h"

namespace foveal::testing {
namespace {

TEST_F(Operators, Warp) {
  const at::Tensor shift = rows_of(3, {1, 0, 0.5, 0, 1, 0}),
                   tilt = rows_of(3, {0.9, 0.13, 0.3, -0.2, 1.1, 0.7, 0.03, 0.02, 1});
  EXPECT_TRUE(
      is_close(warp(ramp(), shift, {1, 8}, 0, 0, {9}).flatten(), at::tensor({0.5, 1.5, 2.5, 3.5, 4.5, 5.5, 6.5, 8.0})));
  EXPECT_TRUE(
      at::equal(warp(ramp().mul(2).to(at::kByte), shift, {1, 3}).flatten(), at::tensor({1, 3, 5}).to(at::kByte)));
  expect_derivatives([](const Tensors& x) { return warp(x[0], x[1], {3, 4}, 2, 0, {1, 2}); },
                     {random({1, 2, 4, 5}), tilt}, 3);
  const auto [for_input, for_matrix] =
      warp_backward(at::ones({1, 1, 1, 2}, at::kDouble), ramp(), shift, 0, 0, {}, {false, true});
  EXPECT_FALSE(for_input.defined());
  EXPECT_TRUE(is_close(for_matrix, rows_of(3, {1, 0, 2, 0, 0, 0})));
}

}  // namespace
}  // namespace foveal::testing
