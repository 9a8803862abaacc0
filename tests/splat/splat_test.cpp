#include "support.h"

namespace foveal::testing {
namespace {

TEST_F(Operators, Splat) {
  const at::Tensor input = random({2, 3, 4, 5}), flow = random({2, 2, 4, 5}), grad = random({2, 3, 4, 5});
  EXPECT_TRUE(is_close(splat(input, flow), std::get<0>(flow_warp_backward(input, grad, flow))));
  EXPECT_TRUE(is_close(std::get<0>(splat_backward(grad, input, flow)), flow_warp(grad, flow)));
  expect_derivatives([](const Tensors& x) { return splat(x[0], x[1], x[2]); },
                     {input, flow.tanh() / 2, at::rand({2, 1, 4, 5}, at::kDouble) + 1});
}

}  // namespace
}  // namespace foveal::testing
