#include "support.h"

namespace foveal::testing {
namespace {

TEST_F(Operators, MulticlassNmsPadsItsResults) {
  const at::Tensor dets = rows_of(4, {0, 0, 9, 9, 1, 0, 9, 9}).unsqueeze(0);
  const auto [indices, classes, counts] =
      multiclass_nms(dets, rows_of(2, {0.6, 0.7, 0.8, 0.1}).unsqueeze(0), 0.2, 0.5, 3);
  EXPECT_TRUE(is_close(indices, rows_of(3, {1, 0, -1})));
  EXPECT_TRUE(is_close(classes, rows_of(3, {0, 1, -1})));
  EXPECT_TRUE(is_close(counts, at::tensor({2})));
}

}  // namespace
}  // namespace foveal::testing
