#include "support.h"

namespace foveal::testing {
namespace {

TEST_F(Operators, RoiAlignRotatedTurnsAnticlockwise) {
  const at::Tensor upwards = rows_of(6, {0, 4.5, 4.5, 2, 4, 90});
  EXPECT_TRUE(is_close(roi_align_rotated(ramp(), upwards, 1, 2, 1, 2, true).flatten(), at::tensor({3, 5})));
  const at::Tensor grad = at::ones({1, 1, 2, 1}, at::kDouble);
  EXPECT_TRUE(is_close(roi_align_rotated_backward_rois(grad, ramp(), upwards, 1, 2, 1, 2, true),
                       rows_of(6, {0, 2, 0, 0, 0, 0})));
  EXPECT_TRUE(is_close(roi_align_rotated_backward(grad, upwards, 1, 2, 1, 1, 1, 8, 8, 2, true).sum(), grad.sum()));
}

}  // namespace
}  // namespace foveal::testing
