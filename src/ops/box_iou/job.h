#pragma once

#include "core/backend.h"
#include "core/view.h"
#include "engines/boxes/box_type.h"
#include "geometry/measure.h"

namespace foveal {

struct BoxIouJob {
  bool is_backward;
  geometry::Measure measure;
  bool is_paired;
  View boxes[2];           // (B, N, k) and (B, M, k), in a basic format, both float32 or both float64
  View overlaps;           // (B, N, M), or (B, N, 1) if paired: the result or its gradient, float32 or float64
  View gradients[2] = {};  // as the boxes, contiguous, or without data if one is not wanted
};

/// Loads a box from `column(i)`. A non-finite box becomes all NaN, so that all its IoUs are NaN.
template <typename Overlap, typename F, typename Column>
FOVEAL_PORTABLE auto box_or_nan(const Overlap& overlap, const Column& column) {
  F row[Overlap::kColumns];
  for (int i = 0; i < Overlap::kColumns; ++i) row[i] = column(i);
  const F initial = geometry::nan_unless_finite(row, Overlap::kColumns);
  for (F& value : row) value = value + initial;
  return overlap.from_row(row);
}

/// 0 for a finite box from box_or_nan(), and NaN for any other.
template <typename Overlap, typename Box>
FOVEAL_PORTABLE auto initial_of_box(const Box& box) {
  const auto corner = Overlap::position(box);
  return geometry::nan_unless_finite(&corner, 1);
}

}  // namespace foveal
