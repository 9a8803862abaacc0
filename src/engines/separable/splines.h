// A picture's or a volume's B-spline coefficients, and the transpose of that linear map.
#pragma once

#include <ATen/core/Tensor.h>

#include "engines/separable/job.h"

namespace foveal {

/// (N, C, [D,] H, W) as (N, C, D, H, W).
View volume_view_of(const at::Tensor& map);

struct Spline {
  /// SciPy's margin for a border or a fill. The coefficients there approach the padding to 1 part in 10^7.
  static constexpr int kWideMargin = 12;

  /// For `map` (N, C, [D,] H, W), contiguous and in the compute type. `fill` is empty, one number, or one per channel.
  at::Tensor coefficients(const at::Tensor& map, at::ArrayRef<double> fill = {}) const;
  /// Room for the coefficients of a map like this.
  at::Tensor allocate_for(const at::Tensor& map) const;
  /// Writes the map's gradient, and uses up that of its coefficients.
  void pull_back(const at::Tensor& for_coefficients, const at::Tensor& for_map) const;

  geometry::Padding padding;  // a reflection is about the edges
  int margin;                 // further coefficients at each end of an axis
  int filtered_axes = 0b111;  // a bit for each, from x on; the others get no margin
};

}  // namespace foveal
