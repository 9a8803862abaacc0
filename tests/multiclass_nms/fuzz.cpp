#include "family.h"

namespace foveal::fuzz {
namespace {

const Family multiclass_nms("multiclass_nms", [](Draw& draw) -> Arguments {
  const int64_t images = draw.between(0, 2), count = draw.count() * draw.one_of<int64_t>({1, 7});
  const Format format = draw_format(draw);
  return {{"boxes", format.boxes(draw, {images, count})},
          {"scores", draw.tensor({images, count, draw.count()}, draw.coordinate_type())},
          {"score_threshold", draw.one_of({0.0, 0.9, -2.0})},
          {"iou_threshold", double(draw.between(-2, 22)) / 20},
          {"max_output", draw.count() * draw.one_of<int64_t>({1, 9})},
          {"fmt", format.name}};
});

}  // namespace
}  // namespace foveal::fuzz
