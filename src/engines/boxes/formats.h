// A call's `fmt` and `mode`. Kernels read four formats as they are, which are *basic*: xyxy, xyzxyz, cxcywhr and
// cxcyczwhdr.
#pragma once

#include <string_view>
#include <vector>

#include "geometry/box_formats.h"
#include "geometry/measure.h"
#include "layer/autograd/jet.h"
#include "layer/checks.h"

namespace foveal {

/// One jet for each column of a (..., k) tensor of boxes.
using Columns = std::vector<Jet>;

/// `boxes` is (..., k). `directions` is (order, ..., k), or undefined.
Columns columns_of(const at::Tensor& boxes, const at::Tensor& directions = {});

class BoxFormat {
 public:
  BoxFormat(const Checks& checks, std::string_view fmt, std::string_view mode = "iou");

  /// Takes the two numbers of geometry::Epsilons, in order.
  void set_epsilons(const Checks& checks, at::ArrayRef<double> epsilons);

  const geometry::Measure& measure() const { return measure_; }
  bool is_basic() const { return conversion_ == geometry::Conversion::kNone; }

  /// Checks the type and the last axis.
  void check(const Checks& checks, const char* name, const at::Tensor& boxes) const;

  /// The dtype in which kernels receive the boxes. Formats that are not basic are converted in float64, because float32
  /// would lose the precision of a small box far from the origin. Turned cuboids have only float64 kernels.
  at::ScalarType working_type(at::ScalarType compute_type) const {
    return is_basic() && measure_.kind != geometry::Measure::Kind::kTurnedCuboid ? compute_type : at::kDouble;
  }
  /// Adjusts `threshold` so that comparing an IoU in the working type gives the same answer as rounding it to the
  /// compute type first.
  double working_threshold(at::ScalarType compute_type, double threshold) const;

  Columns to_basic(const Columns& columns) const;
  /// Converts (..., k) boxes to the basic format, in the working type.
  at::Tensor to_basic(const at::Tensor& boxes, at::ScalarType compute_type) const;
  /// The vjp of to_basic(). Each column is a (B, N) jet with `order` directions.
  Columns pull_back(const Columns& gradient, const Columns& columns, int order, const at::TensorOptions& options) const;

 private:
  int64_t basic_width() const { return conversion_ == geometry::Conversion::kToMoments ? 5 : width_; }

  std::string_view name_;
  int64_t width_;
  geometry::Measure measure_;
  geometry::Conversion conversion_;
};

}  // namespace foveal
