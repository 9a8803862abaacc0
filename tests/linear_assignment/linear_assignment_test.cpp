#include "support.h"

namespace foveal::testing {
namespace {

TEST_F(Operators, LinearAssignmentIsNotGreedy) {
  EXPECT_TRUE(is_close(linear_assignment(rows_of(2, {1, 2, 2, 9})), at::tensor({1, 0})));
}

}  // namespace
}  // namespace foveal::testing
