// A call's `fmt` and `mode`. Kernels read three formats as they are, which are *basic*: xyxy, xyzxyz and cxcywhr.
#pragma once

#include <string_view>
#include <vector>

#include "core/dispatch/checks.h"
#include "core/dispatch/jet.h"
#include "geometry/box_formats.h"
#include "geometry/measure.h"

namespace foveal {

/// A jet for each column of some boxes.
using Columns = std::vector<Jet>;

/// `directions` is a stack of tensors shaped like the boxes, or undefined.
Columns columns_of(const at::Tensor& boxes, const at::Tensor& directions = {});

class BoxFormat {
 public:
  BoxFormat(const Checks& checks, std::string_view fmt, std::string_view mode = "iou");

  const geometry::Measure& measure() const { return measure_; }
  bool is_basic() const { return conversion_ == geometry::Conversion::kNone; }

  /// Checks the type and the last axis.
  void check(const Checks& checks, const char* name, const at::Tensor& boxes) const;

  /// The type in which kernels take boxes of this compute type. Converting a format in float32 would cost a small box
  /// that is far from the origin its digits, so those that are not basic go through float64.
  at::ScalarType working_type(at::ScalarType compute_type) const { return is_basic() ? compute_type : at::kDouble; }
  /// The threshold that an overlap in the working type exceeds exactly when, once rounded, it exceeds the given one.
  double working_threshold(at::ScalarType compute_type, double threshold) const;

  Columns to_basic(const Columns& columns) const;
  /// In the working type.
  at::Tensor to_basic(const at::Tensor& boxes, at::ScalarType compute_type) const;
  /// From the gradient for the basic columns to that for these. They are (B, N), and move along `order` directions.
  Columns pull_back(const Columns& gradient, const Columns& columns, int order, const at::TensorOptions& options) const;

 private:
  int64_t basic_width() const { return conversion_ == geometry::Conversion::kToMoments ? 5 : width_; }

  std::string_view name_;
  int64_t width_;
  geometry::Measure measure_;
  geometry::Conversion conversion_;
};

}  // namespace foveal
