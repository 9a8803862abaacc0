// The IoU of cuboids that are turned about z, as lidar detectors have them. See overlap.h.
#pragma once

#include "geometry/rotated_overlap.h"

namespace foveal::geometry {

/// A row is (cx, cy, cz, width, height, depth, degrees). The intersection is that of the footprints, times the shared
/// depth. Only the footprint has bounds, because such scenes are flat.
struct TurnedCuboidOverlap : RotatedOverlap {
  static constexpr int kColumns = 7, kFields = RotatedOverlap::kFields + 2;
  /// Scenes have few of them, so float32 kernels would not repay their compile time.
  static constexpr bool kIsAlwaysDouble = true;

  template <typename F>
  struct Box : RotatedOverlap::Box<F> {
    FOVEAL_PORTABLE F volume() const { return this->area() * F(2) * half_depth; }

    F z, half_depth;
  };

  template <typename F>
  FOVEAL_PORTABLE Box<F> from_row(const F* row) const {
    const F footprint[5] = {row[0] + nan_unless_finite(row, kColumns), row[1], row[3], row[4], row[6]};
    return {RotatedOverlap::from_row(footprint), row[2], greater(row[5] * F(0.5), F(0))};
  }

  template <typename F>
  FOVEAL_PORTABLE F between(const Box<F>& a, const Box<F>& b) const {
    const F common = intersection<F>(a, b) * shared_depth(a, b), initial = (a.x - b.x) * F(0);
    return select_less(F(0), common, common / ratio.whole(common, a.volume(), b.volume()), initial);
  }

  template <typename F>
  FOVEAL_PORTABLE void differentiate(const Box<F>& a, const Box<F>& b, F* for_a, F* for_b) const {
    const F footprint = intersection<F>(a, b), common = footprint * shared_depth(a, b);
    const auto derivatives = ratio.derivatives(common, a.volume(), b.volume());
    differentiate_cuboid(a, b, footprint, derivatives.intersection, derivatives.first, for_a);
    differentiate_cuboid(b, a, footprint, derivatives.intersection, derivatives.second, for_b);
    for (int column = 0; column < kColumns; ++column) {
      for_a[column] = select_less(F(0), common, for_a[column], F(0));
      for_b[column] = select_less(F(0), common, for_b[column], F(0));
    }
  }

 private:
  /// The centres are subtracted first, as for the footprints.
  template <typename F>
  FOVEAL_PORTABLE static F shared_depth(const Box<F>& a, const Box<F>& b) {
    const F dz = b.z - a.z;
    return greater(lesser(a.half_depth, dz + b.half_depth) - greater(-a.half_depth, dz - b.half_depth), F(0));
  }

  template <typename F>
  FOVEAL_PORTABLE static void differentiate_cuboid(const Box<F>& box, const Box<F>& other, F footprint, F per_common,
                                                   F per_volume, F* derivatives) {
    F flat[5];
    differentiate_one<F>(box, other, per_common * shared_depth(box, other), per_volume * F(2) * box.half_depth, flat);
    derivatives[0] = flat[0], derivatives[1] = flat[1], derivatives[3] = flat[2], derivatives[4] = flat[3],
    derivatives[6] = flat[4];
    // Whether the box's own top and bottom bound the intersection.
    const F dz = other.z - box.z, excess = other.half_depth - box.half_depth;
    const F top = heaviside(excess + dz), bottom = heaviside(excess - dz);
    derivatives[2] = per_common * footprint * (top - bottom);
    derivatives[5] = per_common * footprint * (top + bottom) * F(0.5) + per_volume * box.area();
  }
};

}  // namespace foveal::geometry
