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

TEST_F(Operators, RoiAlignRotatedTurnsAnticlockwise) {
  const at::Tensor upwards = rows_of(6, {0, 4.5, 4.5, 2, 4, 90});
  EXPECT_TRUE(is_close(roi_align_rotated(ramp(), upwards, 1, 2, 1, 2, true).flatten(), at::tensor({3, 5})));
  const at::Tensor grad = at::ones({1, 1, 2, 1}, at::kDouble);
  EXPECT_TRUE(is_close(roi_align_rotated_backward_rois(grad, ramp(), upwards, 1, 2, 1, 2, true),
                       rows_of(6, {0, 2, 0, 0, 0, 0})));
  EXPECT_TRUE(is_close(roi_align_rotated_backward(grad, upwards, 1, 2, 1, 1, 1, 8, 8, 2, true).sum(), grad.sum()));
}

TEST_F(Operators, RoiPoolFindsMaximaAndTheirPlaces) {
  const at::Tensor rois = rows_of(5, {0, 1, 2, 4, 2});
  const auto [maxima, argmax] = roi_pool(ramp(), rois, 1, 1, 2);
  EXPECT_TRUE(is_close(maxima.flatten(), at::tensor({2, 4})));
  EXPECT_TRUE(is_close(argmax.flatten(), at::tensor({18, 20})));
  EXPECT_TRUE(is_close(roi_pool_at(ramp(), rois, argmax), maxima));
  EXPECT_TRUE(is_close(roi_pool_backward(maxima, rois, argmax, 1, 1, 2, 1, 1, 8, 8).flatten().slice(0, 18, 21),
                       at::tensor({2, 0, 4})));
}

TEST_F(Operators, BoxesBesideTheMapReadNoRow) {  // for the sanitizers: no row is interleaved, so none has an address
  const at::Tensor beside = rows_of(5, {0, 50, 1, 90, 38}).expand({17, 5});
  const at::Tensor bins = std::get<0>(ps_roi_pool(at::ones({1, 34, 40, 40}), beside, 1, 2, 1));
  EXPECT_TRUE(is_close(bins, at::zeros({17, 17, 2, 1})));
}

TEST_F(Operators, PositionSensitivePair) {
  const at::Tensor input = random({2, 8, 6, 7}).requires_grad_(), rois = boxes().requires_grad_();
  const at::Tensor grad = random({2, 2, 2, 2});
  const auto [aligned, mapping] = ps_roi_align(input, rois, 1, 2, 2, 2);
  EXPECT_TRUE(is_close(mapping[1].flatten(), at::arange(8)));
  const Tensors expected = torch::autograd::grad({aligned}, {input, rois}, {grad});
  EXPECT_TRUE(is_close(ps_roi_align_backward(grad, rois, 1, 2, 2, 2, 2, 8, 6, 7), expected[0]));
  EXPECT_TRUE(is_close(ps_roi_align_backward_rois(grad, input, rois, 1, 2, 2, 2), expected[1]));
  EXPECT_TRUE(is_close((ps_roi_pool_backward(grad, rois, 1, 2, 2, 2, 8, 6, 7) * input).sum(),
                       (std::get<0>(ps_roi_pool(input, rois, 1, 2, 2)) * grad).sum()));
}

TEST_F(Operators, MultiScaleRoiAlign) {
  const Tensors point{random({2, 3, 8, 8}).requires_grad_(), random({2, 3, 4, 4}).requires_grad_(),
                      boxes().requires_grad_()};
  const auto pool = [](const Tensors& x) { return multi_scale_roi_align({x[0], x[1]}, x[2], {1, 0.5}, 2, 2, 2, 5, 1); };
  const at::Tensor grad = random({2, 3, 2, 2});
  const Tensors expected = torch::autograd::grad({pool(point)}, point, {grad});
  const Tensors levels = multi_scale_roi_align_backward(grad, point[2], {1, 0.5}, 2, 2, 2, 3, {8, 4}, {8, 4}, 2, 5, 1,
                                                        {false, true}, {false, false});
  EXPECT_EQ(levels[0].numel(), 0);
  EXPECT_TRUE(is_close(levels[1], expected[1]));
  EXPECT_TRUE(is_close(
      multi_scale_roi_align_backward_rois(grad, {point[0], point[1]}, point[2], {1, 0.5}, 2, 2, 2, 5, 1), expected[2]));
}

TEST_F(Operators, PasteMasksCopiesAMaskOfItsBoxsSize) {
  const at::Tensor mask = random({1, 2, 3}), box = rows_of(4, {1, 2, 4, 4});
  const at::Tensor picture = paste_masks(mask, box, 5, 6);
  EXPECT_TRUE(is_close(picture, at::constant_pad_nd(mask, {1, 2, 2, 1})));
  EXPECT_TRUE(is_close(std::get<0>(paste_masks_backward(picture, mask, box)), mask));
}

}  // namespace
}  // namespace foveal::testing
