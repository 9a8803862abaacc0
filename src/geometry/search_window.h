// The window in which a correlation compares a pixel with others. `F` is a number or a vector of them.
//
// All its steps share one fraction of a pixel. So the products are taken with whole pixels, its *cells*, and blended
// afterwards with one set of bilinear weights.
#pragma once

#include "geometry/interpolation.h"

namespace foveal::geometry {

struct SearchWindow {
  FOVEAL_PORTABLE int side() const { return 2 * radius + 1; }
  FOVEAL_PORTABLE int64_t reach() const { return int64_t{radius} * dilation; }

  /// Along one axis. Neighbouring steps share a cell, unless they are dilated.
  FOVEAL_PORTABLE int cells() const { return !blends ? side() : (dilation == 1 ? side() + 1 : 2 * side()); }
  /// A step blends this cell with the next.
  FOVEAL_PORTABLE int cell_of(int step) const { return blends && dilation > 1 ? 2 * step : step; }
  /// The reverse, or -1.
  FOVEAL_PORTABLE int step_of(int cell) const {
    const int step = cell / cell_of(1);
    return cell >= 0 && cell_of(step) == cell && step < side() ? step : -1;
  }
  /// How far a cell lies from the whole pixel at or before the window's centre.
  FOVEAL_PORTABLE int64_t offset_of(int cell) const {
    return (blends && dilation > 1 ? int64_t{cell / 2} * dilation + cell % 2 : int64_t{cell} * dilation) - reach();
  }

  /// Its `index[0]` is that whole pixel. For a centre that is NaN or far away, it is one from which no cell is on the
  /// map.
  template <typename F>
  FOVEAL_PORTABLE AxisStencil<F, 2> around(F centre, F extent) const {
    const F margin = F(float(reach() + 2)), far = extent * F(1.001) + margin;
    auto axis = AxisStencil<F, 2>::unbounded({greater(lesser(centre, far), -margin), F(1)});
    axis.index[0] = if_less(-margin, axis.index[0], axis.index[0], -margin);
    return axis;
  }

  int radius, dilation;
  bool blends;  // whether the centres are given, and not the pixels' own places
};

}  // namespace foveal::geometry
