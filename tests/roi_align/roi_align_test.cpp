#include "support.h"

namespace foveal::testing {
namespace {

TEST_F(Operators, RoiAlignAveragesEachBin) {
  const at::Tensor bins = roi_align(ramp(), rows_of(5, {0, 1, 1, 5, 5}), 1, 1, 2, 2, true);
  EXPECT_TRUE(is_close(bins.flatten(), at::tensor({1.5, 3.5})));
}

TEST_F(Operators, RoiAlignDerivatives) {
  expect_derivatives([](const Tensors& x) { return roi_align(x[0], x[1], 0.9, 2, 3, 2, true); },
                     {random({2, 3, 6, 7}), boxes()}, 3);
}

TEST_F(Operators, RoiAlignBackwardOperatorsAreItsGradients) {
  const at::Tensor input = random({2, 3, 6, 7}).requires_grad_(), rois = boxes().requires_grad_();
  const at::Tensor grad = random({2, 3, 2, 3});
  const Tensors expected = torch::autograd::grad({roi_align(input, rois, 0.9, 2, 3, -1, false)}, {input, rois}, {grad});
  EXPECT_TRUE(is_close(roi_align_backward(grad, rois, 0.9, 2, 3, 2, 3, 6, 7, -1, false), expected[0]));
  EXPECT_TRUE(is_close(roi_align_backward_rois(grad, input, rois, 0.9, 2, 3, -1, false), expected[1]));
}

TEST_F(Operators, RoiAlignRefusesBadInput) {
  EXPECT_TRUE(is_refused([] { roi_align(ramp(), boxes(), 1, 2, 2, 2, true); }, "batch index in row 1"));
  EXPECT_TRUE(is_refused([] { roi_align(ramp(), at::Tensor(), 1, 2, 2, 2, true); }, "rois"));
  EXPECT_TRUE(is_refused([] { roi_align_backward(at::Tensor(), boxes(), 1, 2, 2, 2, 1, 8, 8, 2, true); }, "grad"));
}

TEST_F(Operators, RoiAlignOfAVolume) {
  const at::Tensor slices = at::arange(6, at::kDouble).view({1, 1, 6, 1, 1}).expand({1, 1, 6, 4, 4});
  const at::Tensor cuboid = rows_of(7, {0, 1, 1, 1, 2, 2, 5}), grad = at::ones({1, 1, 2, 1, 1}, at::kDouble);
  EXPECT_TRUE(is_close(roi_align_3d(slices, cuboid, 1, 2, 1, 1, 2, false).flatten(), at::tensor({2, 4})));
  EXPECT_TRUE(is_close(roi_align_3d_backward_rois(grad, slices, cuboid, 1, 2, 1, 1, 2, false),
                       rows_of(7, {0, 0, 0, 1, 0, 0, 1})));
  EXPECT_TRUE(is_close(roi_align_3d_backward(grad, cuboid, 1, 2, 1, 1, 1, 1, 6, 4, 4, 2, false).sum(), grad.sum()));
}

}  // namespace
}  // namespace foveal::testing
