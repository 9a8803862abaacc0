#include "support.h"

namespace foveal::testing {
namespace {

TEST_F(Operators, NmsOnASceneBeyondTheCache) {
  constexpr int64_t kObjects = 30'000;
  const at::Tensor numbers = at::randperm(kObjects);
  const at::Tensor corners = 10 * at::stack({numbers % 200, numbers.floor_divide(200)}, 1).to(at::kFloat);
  const at::Tensor objects = at::cat({corners, corners + 8}, 1);
  const at::Tensor all = at::cat({objects, objects + 1, at::full({100, 4}, NAN)});
  const at::Tensor kept = nms(all, -at::arange(all.size(0), at::kFloat), 0.5);
  EXPECT_TRUE(kept.equal(at::cat({at::arange(kObjects), 2 * kObjects + at::arange(100)})));
}

TEST_F(Operators, NmsKeepsTheBestOfEachCrowd) {
  const at::Tensor dets = rows_of(4, {0, 0, 10, 10, 1, 1, 10, 10, 20, 20, 30, 30});
  const at::Tensor scores = at::tensor({0.5, 0.9, 0.7});
  EXPECT_TRUE(is_close(nms(dets, scores, 0.5), at::tensor({1, 2})));
  EXPECT_TRUE(is_close(nms(dets, scores, 0.5, 1), at::tensor({1})));
  EXPECT_TRUE(is_close(nms(rows_of(5, {5, 5, 9, 1, 45, 5, 5, 9, 1, -45, 5, 5, 1, 9, 45}), scores, 0.5, {}, "cxcywhr"),
                       at::tensor({1, 0})));
  EXPECT_TRUE(is_close(batched_nms(dets, scores, at::tensor({0, 1, 1}), 0.5), at::tensor({1, 2, 0})));
}

}  // namespace
}  // namespace foveal::testing
