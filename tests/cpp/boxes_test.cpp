#include "support.h"

namespace foveal::testing {
namespace {

TEST_F(Operators, BoxIouOfATurnedSquare) {
  const at::Tensor square = rows_of(5, {5, 5, 2, 2, 0}), turned = rows_of(5, {5, 5, 2, 2, 45, 5.3, 4.6, 3, 1, 20});
  EXPECT_TRUE(is_close(box_iou(square, turned, "cxcywhr")[0][0], at::scalar_tensor(std::sqrt(0.5), at::kDouble)));
  EXPECT_TRUE(is_refused([&] { box_iou(square, turned); }, "4 columns"));
}

TEST_F(Operators, BoxIouBackwardGivesOnlyWhatIsAsked) {
  const auto [first, second] = box_iou_backward(at::ones({1, 1}), rows_of(4, {0, 0, 4, 4}), rows_of(4, {1, 1, 3, 3}),
                                                "xyxy", "iou", false, {false, true});
  EXPECT_FALSE(first.defined());
  EXPECT_TRUE(is_close(second, rows_of(4, {-0.125, -0.125, 0.125, 0.125})));
}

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

TEST_F(Operators, SoftNmsLowersAScoreBelowTheNext) {
  const auto [kept, scores] = soft_nms(rows_of(4, {0, 0, 4, 2, 0, 0, 4, 1, 7, 7, 8, 8}), at::tensor({0.9, 0.8, 0.6}));
  EXPECT_TRUE(is_close(kept, at::tensor({0, 2, 1})));
  EXPECT_TRUE(is_close(scores, at::tensor({0.9, 0.6, 0.4})));
}

TEST_F(Operators, MulticlassNmsPadsItsResults) {
  const at::Tensor dets = rows_of(4, {0, 0, 9, 9, 1, 0, 9, 9}).unsqueeze(0);
  const auto [indices, classes, counts] =
      multiclass_nms(dets, rows_of(2, {0.6, 0.7, 0.8, 0.1}).unsqueeze(0), 0.2, 0.5, 3);
  EXPECT_TRUE(is_close(indices, rows_of(3, {1, 0, -1})));
  EXPECT_TRUE(is_close(classes, rows_of(3, {0, 1, -1})));
  EXPECT_TRUE(is_close(counts, at::tensor({2})));
}

TEST_F(Operators, LinearAssignmentIsNotGreedy) {
  EXPECT_TRUE(is_close(linear_assignment(rows_of(2, {1, 2, 2, 9})), at::tensor({1, 0})));
}

TEST_F(Operators, ComponentsTouchAtCorners) {
  const auto [labels, areas] = connected_components(rows_of(4, {0, 1, 0, 1, 1, 0, 0, 0}).unsqueeze(0));
  EXPECT_TRUE(is_close(labels[0], rows_of(4, {0, 1, 0, 2, 1, 0, 0, 0})));
  EXPECT_TRUE(is_close(areas[0], rows_of(4, {0, 2, 0, 1, 2, 0, 0, 0})));
}

}  // namespace
}  // namespace foveal::testing
