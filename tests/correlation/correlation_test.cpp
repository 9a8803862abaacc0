#include "bfloat16.h"
#include "support.h"

namespace foveal::testing {
namespace {

TEST_F(Operators, Correlation) {
  const at::Tensor first = random({2, 3, 4, 5}), second = random({2, 3, 4, 5}), grad = random({2, 1, 1, 4, 5});
  EXPECT_TRUE(is_close(correlation(first, second, 2).select(1, 2).select(1, 2), (first * second).sum(1)));
  EXPECT_TRUE(is_close(correlation(first, second, {0, 2}), correlation(first, second, 2).narrow(1, 2, 1)));
  EXPECT_TRUE(is_close(std::get<1>(correlation_backward(grad, first, second, 0)), first * grad.squeeze(1)));
  expect_derivatives([](const Tensors& x) { return correlation(x[0], x[1], 1, x[2]); },
                     {first, second, 2 + random({2, 2, 4, 5})});
}

TEST_F(Operators, LookupWithBfloat16Products) {
  expect_bfloat16_products([](const Tensors& x) { return correlation(x[0], x[1], 3, x[2]); },
                           {random({1, 64, 5, 9}), random({1, 64, 11, 12}), 5 + random({1, 2, 5, 9}) / 2}, 2);
}

}  // namespace
}  // namespace foveal::testing
