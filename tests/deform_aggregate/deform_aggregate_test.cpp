#include "support.h"

namespace foveal::testing {
namespace {

TEST_F(Operators, DeformAggregate) {
  const auto aggregate = [](const Tensors& x) { return deform_aggregate(x[0], x[1], x[2], {2, 2}); };
  const Tensors point{random({1, 3, 4, 6}), random({1, 2, 3, 2, 4, 2}), random({1, 2, 3, 2, 4})};
  expect_derivatives(aggregate, point);
  const at::Tensor grad = random({1, 2, 3, 6});
  const auto gradients =
      deform_aggregate_backward(grad, point[0], point[1], point[2], {2, 2}, {1, 1}, {0, 0}, {1, 1}, 1);
  EXPECT_TRUE(is_close((std::get<2>(gradients) * point[2]).sum(), (aggregate(point) * grad).sum()));
}

}  // namespace
}  // namespace foveal::testing
