#include "support.h"

namespace foveal::testing {
namespace {

TEST_F(Operators, PasteMasksCopiesAMaskOfItsBoxsSize) {
  const at::Tensor mask = random({1, 2, 3}), box = rows_of(4, {1, 2, 4, 4});
  const at::Tensor picture = paste_masks(mask, box, 5, 6);
  EXPECT_TRUE(is_close(picture, at::constant_pad_nd(mask, {1, 2, 2, 1})));
  EXPECT_TRUE(is_close(std::get<0>(paste_masks_backward(picture, mask, box)), mask));
  expect_derivatives([](const Tensors& x) { return paste_masks(x[0], x[1], 5, 6); }, {mask, box * 1.13}, 3);
}

}  // namespace
}  // namespace foveal::testing
