#include "support.h"

namespace foveal::testing {
namespace {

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
  expect_derivatives([](const Tensors& x) { return std::get<0>(ps_roi_align(x[0], x[1], 1, 2, 2, 2)); }, {input, rois});
}

}  // namespace
}  // namespace foveal::testing
