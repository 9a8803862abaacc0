#include "engines/boxes/formats.h"

#include <ATen/ops/eye.h>

#include <algorithm>

#include "engines/boxes/job.h"
#include "layer/launch.h"
#include "layer/tensors.h"

namespace foveal {
namespace {

using geometry::Conversion;
using Kind = geometry::Measure::Kind;

struct Format {
  std::string_view name;
  int64_t width;
  Kind kind;
  Conversion conversion;
};

constexpr Format kFormats[] = {
    {"xyxy", 4, Kind::kUpright, Conversion::kNone},         {"xywh", 4, Kind::kUpright, Conversion::kFromXywh},
    {"cxcywh", 4, Kind::kUpright, Conversion::kFromCxcywh}, {"cxcywhr", 5, Kind::kRotated, Conversion::kNone},
    {"xywhr", 5, Kind::kRotated, Conversion::kFromXywhr},   {"xyxyxyxy", 8, Kind::kQuadrilateral, Conversion::kToHull},
    {"xyzxyz", 6, Kind::kVolume, Conversion::kNone},        {"cxcyczwhdr", 7, Kind::kTurnedCuboid, Conversion::kNone}};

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
              "fmt must be one of 'xyxy', 'xywh', 'cxcywh', 'cxcywhr', 'xywhr', 'xyxyxyxy', 'xyzxyz' and 'cxcyczwhdr', "
              "but is '",
              fmt, "'");
  using geometry::Penalty;
  const Penalty penalty =
      mode == "giou" ? Penalty::kGeneralized
                     : (mode == "diou" ? Penalty::kDistance : (mode == "ciou" ? Penalty::kComplete : Penalty::kNone));
  checks.that(mode == "iou" || mode == "iof" || mode == "probiou" || penalty != Penalty::kNone,
              "mode must be one of 'iou', 'iof', 'giou', 'diou', 'ciou' and 'probiou', but is '", mode, "'");
  checks.that(
      penalty == Penalty::kNone || format->kind == Kind::kUpright || (format->kind == Kind::kVolume && mode != "ciou"),
      "mode '", mode, "' needs the fmt 'xyxy', 'xywh'", mode == "ciou" ? " or 'cxcywh'" : ", 'cxcywh' or 'xyzxyz'",
      ", but fmt is '", fmt, "'");
  checks.that(mode != "probiou" || format->kind == Kind::kRotated || format->kind == Kind::kQuadrilateral,
              "mode 'probiou' needs the fmt 'cxcywhr', 'xywhr' or 'xyxyxyxy', but fmt is '", fmt, "'");
  name_ = format->name;
  width_ = format->width;
  measure_ = {format->kind, {mode == "iof"}, penalty};
  conversion_ = format->conversion;
  if (mode != "probiou") return;
  measure_.kind = format->kind == Kind::kRotated ? Kind::kGaussian : Kind::kCovariance;
  if (conversion_ == Conversion::kToHull) conversion_ = Conversion::kToMoments;
}

void BoxFormat::set_epsilons(const Checks& checks, at::ArrayRef<double> epsilons) {
  checks.that(epsilons.size() == 2, "epsilons must hold one number for areas and one for heights, but is ", epsilons);
  checks.that(epsilons[0] >= 0 && std::isfinite(epsilons[0]), "eps must be finite and at least 0, but is ",
              epsilons[0]);
  checks.that(epsilons[1] == 0 || (measure_.kind == Kind::kUpright && !measure_.ratio.is_over_first),
              "an epsilon for heights needs upright rectangles and a mode other than 'iof', but is ", epsilons[1]);
  measure_.ratio.epsilon = epsilons[0];
  measure_.epsilons = {epsilons[0], epsilons[1]};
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

Columns BoxFormat::to_basic(const Columns& columns) const {
  if (is_basic()) return columns;
  Columns basic(basic_width());
  geometry::convert_box(conversion_, columns.data(), basic.data());
  return basic;
}

at::Tensor BoxFormat::to_basic(const at::Tensor& boxes, at::ScalarType compute_type) const {
  if (is_basic()) return converted(boxes, working_type(compute_type));
  c10::SymDimVector sizes(boxes.sym_sizes());
  sizes.back() = basic_width();
  at::Tensor basic = allocate(sizes, boxes.options().dtype(at::kDouble));
  const at::Tensor rows =
      converted(boxes, boxes.scalar_type() == at::kFloat ? at::kFloat : at::kDouble).reshape({-1, width_});
  launch(boxes.device(), ConversionJob{conversion_, view_of(rows), view_of(basic.view({-1, basic_width()}))});
  return basic;
}

Columns BoxFormat::pull_back(const Columns& gradient, const Columns& columns, int order,
                             const at::TensorOptions& options) const {
  if (is_basic()) return gradient;
  // Computes the Jacobian in forward mode, with one more direction whose leading axis holds each column's unit tangent.
  const at::Tensor turns = at::eye(width_, options).view({width_, width_, 1, 1});
  Columns moving, result;
  for (int64_t column = 0; column < width_; ++column)
    moving.emplace_back(order + 1, columns[column], Jet(turns[column]));
  const Columns basic = to_basic(moving);
  Jet all;
  for (size_t i = 0; i < basic.size(); ++i) all = all + gradient[i] * basic[i].derivative(order + 1);
  for (int64_t column = 0; column < width_; ++column)
    result.push_back(all.map([&](const at::Tensor& derivatives) { return derivatives[column]; }));
  return result;
}

}  // namespace foveal
