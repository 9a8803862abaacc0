#include "support.h"

namespace foveal::testing {
namespace {

TEST_F(Operators, MultiScaleRoiAlign) {
  const Tensors point{random({2, 3, 8, 8}).requires_grad_(), random({2, 3, 4, 4}).requires_grad_(),
                      boxes().requires_grad_()};
  const auto pool = [](const Tensors& x) { return multi_scale_roi_align({x[0], x[1]}, x[2], {1, 0.5}, 2, 2, 2, 5, 1); };
  expect_derivatives(pool, point);
  const at::Tensor grad = random({2, 3, 2, 2});
  const Tensors expected = torch::autograd::grad({pool(point)}, point, {grad});
  const Tensors levels = multi_scale_roi_align_backward(grad, point[2], {1, 0.5}, 2, 2, 2, 3, {8, 4}, {8, 4}, 2, 5, 1,
                                                        {false, true}, {false, false});
  EXPECT_EQ(levels[0].numel(), 0);
  EXPECT_TRUE(is_close(levels[1], expected[1]));
  EXPECT_TRUE(is_close(
      multi_scale_roi_align_backward_rois(grad, {point[0], point[1]}, point[2], {1, 0.5}, 2, 2, 2, 5, 1), expected[2]));
}

}  // namespace
}  // namespace foveal::testing
