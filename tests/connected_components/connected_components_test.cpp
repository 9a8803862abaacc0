#include "support.h"

namespace foveal::testing {
namespace {

TEST_F(Operators, ComponentsTouchAtCorners) {
  const auto [labels, areas] = connected_components(rows_of(4, {0, 1, 0, 1, 1, 0, 0, 0}).unsqueeze(0));
  EXPECT_TRUE(is_close(labels[0], rows_of(4, {0, 1, 0, 2, 1, 0, 0, 0})));
  EXPECT_TRUE(is_close(areas[0], rows_of(4, {0, 2, 0, 1, 2, 0, 0, 0})));
}

}  // namespace
}  // namespace foveal::testing
