#include "support.h"

namespace foveal::testing {
namespace {

TEST_F(Operators, FlowWarp) {
  const at::Tensor flow = at::full({1, 2, 2, 2}, 0.25, at::kDouble);
  EXPECT_TRUE(is_close(flow_warp(ramp(), flow)[0][0], rows_of(2, {0.25, 1.25, 0.25, 1.25})));
  expect_derivatives([](const Tensors& x) { return flow_warp(x[0], x[1], 0, 0, {3}); },
                     {random({2, 2, 4, 5}), random({2, 2, 3, 3})});
  const at::Tensor slopes = std::get<1>(flow_warp_backward(at::ones({1, 1, 2, 2}, at::kDouble), ramp(), flow));
  EXPECT_TRUE(is_close(slopes.sum({0, 2, 3}), at::tensor({4, 0})));
}

}  // namespace
}  // namespace foveal::testing
