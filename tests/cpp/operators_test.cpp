// The public C++ interface.
#include <foveal/foveal.h>

#include "support.h"

namespace foveal::testing {
namespace {

class Operators : public ::testing::Test {
 protected:
  void SetUp() override { at::manual_seed(0); }

  static at::Tensor random(at::IntArrayRef sizes) { return at::randn(sizes, at::kDouble); }
  /// A map whose value is its column.
  static at::Tensor ramp() { return at::arange(8, at::kDouble).expand({1, 1, 8, 8}); }
  static at::Tensor boxes() { return rows_of(5, {0, 0.7, 1.3, 5.1, 4.6, 1, -1.4, 2.2, 3.3, 7.9}); }
};

TEST_F(Operators, RoiAlignAveragesEachBin) {
  const at::Tensor bins = roi_align(ramp(), rows_of(5, {0, 1, 1, 5, 5}), 1, 1, 2, 2, true);
  EXPECT_TRUE(is_close(bins.flatten(), at::tensor({1.5, 3.5})));
}

TEST_F(Operators, BoxesBesideTheMapReadNoRow) {  // for the sanitizers: no row is interleaved, so none has an address
  const at::Tensor beside = rows_of(5, {0, 50, 1, 90, 38}).expand({17, 5});
  const at::Tensor bins = std::get<0>(ps_roi_pool(at::ones({1, 34, 40, 40}), beside, 1, 2, 1));
  EXPECT_TRUE(is_close(bins, at::zeros({17, 17, 2, 1})));
}

TEST_F(Operators, NmsOnASceneBeyondTheCache) {
  constexpr int64_t kObjects = 30'000;
  const at::Tensor numbers = at::randperm(kObjects);
  const at::Tensor corners = 10 * at::stack({numbers % 200, numbers.floor_divide(200)}, 1).to(at::kFloat);
  const at::Tensor objects = at::cat({corners, corners + 8}, 1);
  const at::Tensor all = at::cat({objects, objects + 1, at::full({100, 4}, NAN)});
  const at::Tensor kept = nms(all, -at::arange(all.size(0), at::kFloat), 0.5);
  EXPECT_TRUE(kept.equal(at::cat({at::arange(kObjects), 2 * kObjects + at::arange(100)})));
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

TEST_F(Operators, RoiPoolFindsMaximaAndTheirPlaces) {
  const at::Tensor rois = rows_of(5, {0, 1, 2, 4, 2});
  const auto [maxima, argmax] = roi_pool(ramp(), rois, 1, 1, 2);
  EXPECT_TRUE(is_close(maxima.flatten(), at::tensor({2, 4})));
  EXPECT_TRUE(is_close(argmax.flatten(), at::tensor({18, 20})));
  EXPECT_TRUE(is_close(roi_pool_at(ramp(), rois, argmax), maxima));
  EXPECT_TRUE(is_close(roi_pool_backward(maxima, rois, argmax, 1, 1, 2, 1, 1, 8, 8).flatten().slice(0, 18, 21),
                       at::tensor({2, 0, 4})));
  expect_derivatives([](const Tensors& x) { return roi_pool_values(x[0], boxes(), 1, 2, 2); }, {random({2, 3, 6, 7})});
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
  expect_derivatives([](const Tensors& x) { return std::get<0>(ps_roi_align(x[0], x[1], 1, 2, 2, 2)); }, {input, rois});
}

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

TEST_F(Operators, GridSample) {
  const at::Tensor input = random({2, 3, 6, 7}), grid = random({2, 2, 3, 2}), grad = random({2, 3, 2, 3});
  EXPECT_TRUE(is_close(grid_sample(input, grid, 2, 1, false), at::grid_sampler(input, grid, 2, 1, false)));
  expect_derivatives([](const Tensors& x) { return grid_sample(x[0], x[1], 2, 1, false); }, {input, grid});
  const auto [grad_input, grad_grid] = grid_sample_backward(grad, input, grid, 0, 0, true, {false, true});
  EXPECT_FALSE(grad_input.defined());
  EXPECT_TRUE(
      is_close(grad_grid, std::get<1>(at::grid_sampler_2d_backward(grad, input, grid, 0, 0, true, {true, true}))));
}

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

TEST_F(Operators, DeformAttn) {
  const at::Tensor shapes = at::tensor({2, 3}).view({1, 2}), starts = at::tensor({0});
  const auto attend = [&](const Tensors& x) { return deform_attn(x[0], shapes, starts, x[1], x[2]); };
  const Tensors point{random({1, 6, 2, 3}), at::rand({1, 4, 2, 1, 2, 2}, at::kDouble), random({1, 4, 2, 1, 2})};
  expect_derivatives(attend, point);
  const at::Tensor grad = random({1, 4, 6});
  const auto gradients = deform_attn_backward(grad, point[0], shapes, starts, point[1], point[2]);
  EXPECT_TRUE(is_close((std::get<2>(gradients) * point[2]).sum(), (attend(point) * grad).sum()));
}

TEST_F(Operators, NmsKeepsTheBestOfEachCrowd) {
  const at::Tensor dets = rows_of(4, {0, 0, 10, 10, 1, 1, 10, 10, 20, 20, 30, 30});
  const at::Tensor scores = at::tensor({0.5, 0.9, 0.7});
  EXPECT_TRUE(is_close(nms(dets, scores, 0.5), at::tensor({1, 2})));
  EXPECT_TRUE(is_close(nms(dets, scores, 0.5, 1), at::tensor({1})));
  EXPECT_TRUE(is_close(batched_nms(dets, scores, at::tensor({0, 1, 1}), 0.5), at::tensor({1, 2, 0})));
}

}  // namespace
}  // namespace foveal::testing
