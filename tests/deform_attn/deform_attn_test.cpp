#include "support.h"

namespace foveal::testing {
namespace {

TEST_F(Operators, DeformAttn) {
  const at::Tensor shapes = at::tensor({2, 3}).view({1, 2}), starts = at::tensor({0});
  const auto attend = [&](const Tensors& x) { return deform_attn(x[0], shapes, starts, x[1], x[2]); };
  const Tensors point{random({1, 6, 2, 3}), at::rand({1, 4, 2, 1, 2, 2}, at::kDouble), random({1, 4, 2, 1, 2})};
  expect_derivatives(attend, point);
  const at::Tensor grad = random({1, 4, 6});
  const auto gradients = deform_attn_backward(grad, point[0], shapes, starts, point[1], point[2]);
  EXPECT_TRUE(is_close((std::get<2>(gradients) * point[2]).sum(), (attend(point) * grad).sum()));
}

}  // namespace
}  // namespace foveal::testing
