#include "support.h"

namespace foveal::testing {
namespace {

TEST_F(Operators, SoftNmsLowersAScoreBelowTheNext) {
  const auto [kept, scores] = soft_nms(rows_of(4, {0, 0, 4, 2, 0, 0, 4, 1, 7, 7, 8, 8}), at::tensor({0.9, 0.8, 0.6}));
  EXPECT_TRUE(is_close(kept, at::tensor({0, 2, 1})));
  EXPECT_TRUE(is_close(scores, at::tensor({0.9, 0.6, 0.4})));
}

}  // namespace
}  // namespace foveal::testing
