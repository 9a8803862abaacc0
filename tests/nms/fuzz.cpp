#include "family.h"

namespace foveal::fuzz {
namespace {

Arguments suppression_call(Draw& draw) {
  const int64_t count = draw.count() * draw.one_of<int64_t>({1, 20});
  const at::Tensor corners = draw.values({count, 2}, -5, draw.one_of({5.0, 500.0}));
  const at::Tensor boxes = at::cat({corners, corners + draw.values({count, 2}, -1, 30)}, 1);
  return {{"dets", draw.laid_out(boxes, draw.coordinate_type())},
          {"scores", draw.tensor({count}, draw.coordinate_type())},
          {"idxs", draw.tensor({count}, draw.coordinate_type(), 0, double(draw.count()))},
          {"iou_threshold", double(draw.between(-2, 22)) / 20},
          {"max_output", draw.flag() ? c10::IValue(draw.count()) : c10::IValue()}};
}

const Family nms("nms", suppression_call);
const Family batched_nms("batched_nms", suppression_call);

}  // namespace
}  // namespace foveal::fuzz
