#include "family.h"

namespace foveal::fuzz {
namespace {

struct Format {
  at::Tensor boxes(Draw& draw, Sizes sizes) const;

  const char* name;
  int64_t width;
  const char* mode = "iou";
};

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
  if (!is_rotated && format.width < 7 && draw.flag())
    format.mode = draw.one_of({"diou", "diou", "giou", format.width == 4 ? "ciou" : "giou"});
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
  const std::string mode = format.mode;
  return {{"dets", boxes},
          {"boxes", boxes},
          {"scores", draw.tensor({count}, draw.coordinate_type())},
          {"idxs", draw.tensor({count}, draw.coordinate_type(), 0, double(draw.count()))},
          {"iou_threshold", double(draw.between(-2, 22)) / 20},
          {"max_output", draw.flag() ? c10::IValue(draw.count()) : c10::IValue()},
          {"fmt", format.name},
          {"mode", mode == "giou" || mode == "ciou" ? "diou" : mode},  // those two are for box_iou alone
          {"greedy", !draw.flag()}};
}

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

const Family nms("nms", suppression_arguments);
const Family batched_nms("batched_nms", suppression_arguments);

const Family soft_nms("soft_nms", [](Draw& draw) {
  Arguments arguments = suppression_arguments(draw);
  if (draw.flag()) arguments["idxs"] = {};
  arguments.insert({{"sigma", draw.one_of({0.5, 1e-3})},
                    {"min_score", draw.one_of({1e-3, 0.5, -0.5})},
                    {"method", draw.one_of({"linear", "gaussian"})}});
  return arguments;
});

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

const Family linear_assignment("linear_assignment", [](Draw& draw) -> Arguments {
  const int64_t problems = draw.between(0, 3), columns = draw.count();
  return {{"cost", draw.tensor({problems, draw.count(), columns},
                               draw.one_in(4) ? draw.one_of({at::kByte, at::kInt, at::kLong}) : draw.feature_type())},
          {"cost_limit", draw.flag() ? c10::IValue(draw.one_of({-1e300, -0.5, 0.0, 0.3, 1e38, 1e300})) : c10::IValue()},
          {"counts", draw.flag() ? c10::IValue(draw.tensor({problems}, at::kLong, 0, double(columns)).clamp(0, columns))
                                 : c10::IValue()}};
});

const Family connected_components("connected_components", [](Draw& draw) -> Arguments {
  Sizes sizes{draw.between(0, 2), draw.extent(), draw.count()};
  if (draw.flag()) sizes.insert(sizes.begin() + 1, draw.between(1, 4));
  return {{"masks", draw.tensor(sizes, draw.flag() ? draw.whole_type() : draw.feature_type(), 0, 2)},
          {"diagonal", draw.flag()},
          {"by_value", draw.flag()}};
});

}  // namespace
}  // namespace foveal::fuzz
