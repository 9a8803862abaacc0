// The search window of a correlation. `F` is a scalar or a SIMD vector.
//
// All displacements (*steps*) have the same subpixel offset. So dot products are computed at integer pixels (*cells*),
// and then interpolated with one set of bilinear weights.
#pragma once

#include "geometry/interpolation.h"

namespace foveal::geometry {

/// Axis 0 is x.
struct SearchWindow {
  FOVEAL_PORTABLE int side(int axis) const { return 2 * radius[axis] + 1; }
  FOVEAL_PORTABLE int64_t reach(int axis) const { return int64_t{radius[axis]} * dilation; }

  /// The number of cells along one axis. Neighbouring steps share a cell, unless they are dilated.
  FOVEAL_PORTABLE int cells(int axis) const {
    return !blends ? side(axis) : (dilation == 1 ? side(axis) + 1 : 2 * side(axis));
  }
  /// The first of the two cells that a step interpolates between.
  FOVEAL_PORTABLE int cell_of(int step) const { return blends && dilation > 1 ? 2 * step : step; }
  /// The inverse of cell_of(), or -1 if no step starts at this cell.
  FOVEAL_PORTABLE int step_of(int axis, int cell) const {
    const int step = cell / cell_of(1);
    return cell >= 0 && cell_of(step) == cell && step < side(axis) ? step : -1;
  }
  /// A cell's offset from floor(centre), in pixels.
  FOVEAL_PORTABLE int64_t offset_of(int axis, int cell) const {
    return (blends && dilation > 1 ? int64_t{cell / 2} * dilation + cell % 2 : int64_t{cell} * dilation) - reach(axis);
  }

  /// The bilinear stencil at the centre, whose `index[0]` is floor(centre). A NaN or distant centre is clamped so that
  /// every cell is out of bounds.
  template <typename F>
  FOVEAL_PORTABLE AxisStencil<F, 2> around(int axis, F centre, F extent) const {
    const F margin = F(float(reach(axis) + 2)), far = extent * F(1.001) + margin;
    auto stencil = AxisStencil<F, 2>::unbounded({greater(lesser(centre, far), -margin), F(1)});
    stencil.index[0] = select_less(-margin, stencil.index[0], stencil.index[0], -margin);
    return stencil;
  }

  int radius[2], dilation;
  bool blends;  // whether the centres come from `coordinates`, and so need interpolation
};

}  // namespace foveal::geometry
