#include "support.h"

namespace foveal::testing {
namespace {

TEST_F(Operators, GridSample) {
  const at::Tensor input = random({2, 3, 6, 7}), grid = random({2, 2, 3, 2}), grad = random({2, 3, 2, 3});
  EXPECT_TRUE(is_close(grid_sample(input, grid, 2, 1, false), at::grid_sampler(input, grid, 2, 1, false)));
  expect_derivatives([](const Tensors& x) { return grid_sample(x[0], x[1], 2, 1, false); }, {input, grid});
  const auto [grad_input, grad_grid] = grid_sample_backward(grad, input, grid, 0, 0, true, {false, true});
  EXPECT_FALSE(grad_input.defined());
  EXPECT_TRUE(
      is_close(grad_grid, std::get<1>(at::grid_sampler_2d_backward(grad, input, grid, 0, 0, true, {true, true}))));
}

}  // namespace
}  // namespace foveal::testing
