#include "family.h"

namespace foveal::fuzz {

Format draw_format(Draw& draw) {
  auto format = draw.one_of<Format>({{"xyxy", 4},
                                     {"cxcywhr", 5},
                                     {"xyzxyz", 6},
                                     {"xywh", 4},
                                     {"cxcywh", 4},
                                     {"xywhr", 5},
                                     {"xyxyxyxy", 8},
                                     {"cxcyczwhdr", 7}});
  const bool is_rotated = format.width == 5 || format.width == 8;
  format.mode = draw.one_of({"iou", "iof", is_rotated ? "probiou" : "iou"});
  if (!is_rotated && format.width < 7 && draw.flag()) format.mode = draw.one_of({"diou", "diou", "giou", "ciou"});
  return format;
}

at::Tensor Format::boxes(Draw& draw, Sizes sizes) const {
  sizes.push_back(width);
  const at::Tensor rows = draw.values(sizes, -1, 30);
  const int64_t rank = width == 6 ? 3 : 2;
  sizes.back() = rank;
  const at::Tensor places = draw.values(sizes, -5, draw.one_of({5.0, 500.0}));
  const bool has_only_corners = std::string_view(name).ends_with("xy") || rank == 3;
  for (int64_t first = 0; first < (has_only_corners ? width : rank); first += rank) {
    const at::Tensor corner = rows.narrow(-1, first, rank);
    corner.copy_(first == 0 ? places : places + corner);
  }
  return draw.laid_out(rows, draw.coordinate_type());
}

Arguments suppression_arguments(Draw& draw) {
  const int64_t count = draw.count() * draw.one_of<int64_t>({1, 20});
  const Format format = draw_format(draw);
  const at::Tensor boxes = format.boxes(draw, {count});
  return {{"dets", boxes},
          {"boxes", boxes},
          {"scores", draw.tensor({count}, draw.coordinate_type())},
          {"idxs", draw.tensor({count}, draw.coordinate_type(), 0, double(draw.count()))},
          {"iou_threshold", double(draw.between(-2, 22)) / 20},
          {"max_output", draw.flag() ? c10::IValue(draw.count()) : c10::IValue()},
          {"fmt", format.name},
          {"mode", format.mode},
          {"greedy", !draw.flag()}};
}

}  // namespace foveal::fuzz
