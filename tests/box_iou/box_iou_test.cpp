#include "support.h"

namespace foveal::testing {
namespace {

TEST_F(Operators, BoxIouOfATurnedSquare) {
  const at::Tensor square = rows_of(5, {5, 5, 2, 2, 0}), turned = rows_of(5, {5, 5, 2, 2, 45, 5.3, 4.6, 3, 1, 20});
  EXPECT_TRUE(is_close(box_iou(square, turned, "cxcywhr")[0][0], at::scalar_tensor(std::sqrt(0.5), at::kDouble)));
  expect_derivatives([](const Tensors& x) { return box_iou(x[0], x[1], "cxcywhr"); }, {square + 0.1, turned}, 3);
  EXPECT_TRUE(is_refused([&] { box_iou(square, turned); }, "4 columns"));
}

TEST_F(Operators, BoxIouBackwardGivesOnlyWhatIsAsked) {
  const auto [first, second] = box_iou_backward(at::ones({1, 1}), rows_of(4, {0, 0, 4, 4}), rows_of(4, {1, 1, 3, 3}),
                                                "xyxy", "iou", false, {false, true});
  EXPECT_FALSE(first.defined());
  EXPECT_TRUE(is_close(second, rows_of(4, {-0.125, -0.125, 0.125, 0.125})));
}

}  // namespace
}  // namespace foveal::testing
