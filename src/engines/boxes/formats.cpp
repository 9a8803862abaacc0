#include "engines/boxes/formats.h"

#include <ATen/ops/stack.h>

#include <algorithm>

#include "core/dispatch/tensors.h"

namespace foveal {
namespace {

using Kind = geometry::Measure::Kind;

Columns from_xywh(const Columns& box) {
  return {box[0], box[1], box[0] + box[2], box[1] + box[3]};
}

Columns from_cxcywh(const Columns& box) {
  const Jet half_width = box[2] * Jet(0.5), half_height = box[3] * Jet(0.5);
  return {box[0] - half_width, box[1] - half_height, box[0] + half_width, box[1] + half_height};
}

Columns from_xywhr(const Columns& box) {
  const auto turn = geometry::Turn<Jet>::by_degrees(box[4]);
  const Jet u = box[2] * Jet(0.5), v = box[3] * Jet(0.5);
  return {box[0] + turn.along_x(u, v), box[1] + turn.along_y(u, v), box[2], box[3], box[4]};
}

/// As in torchvision, the first edge gives the width and the angle, and the second the height.
Columns from_corners(const Columns& box) {
  const auto length = [](const Jet& x, const Jet& y) {
    const Jet square = x * x + y * y;
    return if_less(Jet(), square, square_root(square), square);
  };
  const Jet run = box[2] - box[0], rise = box[1] - box[3], width = length(run, rise);
  const Jet degrees = if_less(Jet(), width, angle_of(run, rise) * Jet(1 / geometry::kRadiansPerDegree), Jet());
  return from_xywhr(
      {box[0] + geometry::blank_of(&box[6], 2), box[1], width, length(box[4] - box[2], box[5] - box[3]), degrees});
}

struct Format {
  std::string_view name;
  int64_t width;
  Kind kind;
  Columns (*to_basic)(const Columns&);
};

constexpr Format kFormats[] = {
    {"xyxy", 4, Kind::kUpright, nullptr},       {"xywh", 4, Kind::kUpright, from_xywh},
    {"cxcywh", 4, Kind::kUpright, from_cxcywh}, {"cxcywhr", 5, Kind::kRotated, nullptr},
    {"xywhr", 5, Kind::kRotated, from_xywhr},   {"xyxyxyxy", 8, Kind::kRotated, from_corners},
    {"xyzxyz", 6, Kind::kVolume, nullptr}};

}  // namespace

Columns columns_of(const at::Tensor& boxes, const at::Tensor& directions) {
  Columns columns;
  for (int64_t column = 0; column < boxes.size(-1); ++column) {
    Jet jet(boxes.select(-1, column).contiguous());
    for (int index = 0; directions.defined() && index < directions.size(0); ++index) {
      jet = Jet(index + 1, jet, Jet(directions[index].select(-1, column).contiguous()));
    }
    columns.push_back(jet);
  }
  return columns;
}

BoxFormat::BoxFormat(const Checks& checks, std::string_view fmt, std::string_view mode) {
  const Format* format = std::ranges::find(kFormats, fmt, &Format::name);
  checks.that(format != std::end(kFormats),
              "fmt must be one of 'xyxy', 'xywh', 'cxcywh', 'cxcywhr', 'xywhr', 'xyxyxyxy' and 'xyzxyz', but is '", fmt,
              "'");
  checks.that(mode == "iou" || mode == "iof" || mode == "probiou", "mode must be 'iou', 'iof' or 'probiou', but is '",
              mode, "'");
  checks.that(mode != "probiou" || format->kind == Kind::kRotated,
              "mode 'probiou' needs the fmt 'cxcywhr', 'xywhr' or 'xyxyxyxy', but fmt is '", fmt, "'");
  name_ = format->name;
  width_ = format->width;
  measure_ = {mode == "probiou" ? Kind::kGaussian : format->kind, {mode == "iof"}};
  to_basic_ = format->to_basic;
}

void BoxFormat::check(const Checks& checks, const char* name, const at::Tensor& boxes) const {
  checks.that(boxes.sym_size(-1).sym_eq(width_), name, " must have ", width_, " columns for the fmt '", name_,
              "', but has the shape ", boxes.sym_sizes());
  checks.real(name, boxes);
}

double BoxFormat::working_threshold(at::ScalarType compute_type, double threshold) const {
  if (working_type(compute_type) == compute_type || !(threshold > 0 && threshold <= 1)) return threshold;
  const auto below = geometry::largest_not_above<float>(threshold);
  return (double(below) + double(std::nextafter(below, 2.0F))) / 2;
}

at::Tensor BoxFormat::to_basic(const at::Tensor& boxes, at::ScalarType compute_type) const {
  at::Tensor wide = converted(boxes, working_type(compute_type));
  if (is_basic()) return wide;
  std::vector<at::Tensor> columns;
  for (const Jet& column : to_basic(columns_of(wide))) {
    columns.push_back(column.mixed_derivative(0, wide.sizes().slice(0, wide.dim() - 1), wide.options()));
  }
  return at::stack(columns, -1);
}

Columns BoxFormat::pull_back(const Columns& gradient, const Columns& columns, int order) const {
  if (is_basic()) return gradient;
  Columns result(columns.size());
  for (size_t column = 0; column < columns.size(); ++column) {
    Columns moving = columns;
    moving[column] = Jet(order + 1, columns[column], Jet(1));
    const Columns basic = to_basic(moving);
    for (size_t i = 0; i < basic.size(); ++i)
      result[column] = result[column] + gradient[i] * basic[i].derivative(order + 1);
  }
  return result;
}

}  // namespace foveal
