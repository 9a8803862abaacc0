#include "family.h"

namespace foveal::fuzz {
namespace {

const Family box_iou("box_iou", [](Draw& draw) -> Arguments {
  const Format format = draw_format(draw);
  const bool paired = draw.flag();
  const int64_t images = draw.between(0, 2), first = draw.count(),
                second = paired ? first : draw.count() * draw.one_of<int64_t>({1, 9});
  const at::Tensor boxes1 = format.boxes(draw, {images, first}), boxes2 = format.boxes(draw, {second});
  const int64_t order = draw.one_in(8) ? draw.between(0, 2) : -1;
  const auto directions = [&](const at::Tensor& boxes) {
    Sizes sizes = boxes.sizes().vec();
    sizes.insert(sizes.begin(), order);
    return order < 0 ? c10::IValue() : c10::IValue(draw.tensor(sizes, draw.feature_type()));
  };
  return {{"boxes1", boxes1},
          {"boxes2", boxes2},
          {"fmt", format.name},
          {"mode", format.mode},
          {"paired", paired},
          {"epsilons", draw.one_in(8) ? c10::IValue(std::vector<double>{1e-7, 0}) : c10::IValue()},
          {"grad", draw.tensor(paired ? Sizes{images, first} : Sizes{images, first, second}, draw.feature_type())},
          {"output_mask", draw.flags(2)},
          {"directions", directions(boxes1)},
          {"other_directions", directions(boxes2)}};
});

}  // namespace
}  // namespace foveal::fuzz
