#include "support.h"

namespace foveal::testing {
namespace {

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

}  // namespace
}  // namespace foveal::testing
