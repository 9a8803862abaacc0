// The bilinear taps with which paste_masks resizes a mask to its box. The weights are separable in y and x.
#pragma once

#include "geometry/interpolation.h"
#include "geometry/pixel_bins.h"

namespace foveal::geometry {

/// One axis of one box, or its derivative along some directions. The mask's pixels are called *cells*.
template <typename T>
class PasteAxis {
 public:
  /// An out-of-bounds tap has the cell index -1.
  struct Taps {
    int32_t cells[2];
    T weights[2];
  };

  FOVEAL_PORTABLE PasteAxis(T low, T high, int32_t cells) : low_(low), size_(high - low), cells_(T(cells)) {}

  /// Differentiates along one more direction, given the tangents of the two edges.
  FOVEAL_PORTABLE void move(T low_tangent, T high_tangent) {
    // A position is cells * (pixel - low) / size. Every derivative of that is again a + b * (pixel - low).
    const T shrink = (low_tangent - high_tangent) / size_;
    if (order_ == 0) per_pixel_ = cells_ / size_;
    at_low_ = T(order_) * shrink * at_low_ - low_tangent * per_pixel_;
    per_pixel_ *= T(++order_) * shrink;
  }

  /// The pixels that may have a tap among the cells in [first, last].
  FOVEAL_PORTABLE Span reach(int32_t first, int32_t last, int32_t extent) const {
    if (!(size_ > 0)) return {0, 0};
    const double cell = double(size_) / double(cells_), slack = 1 + 1e-6 * (magnitude(double(low_)) + double(size_));
    const auto clamped = [&](double pixel) { return int32_t(lesser(double(extent), greater(0.0, pixel))); };
    return {clamped(low_ + (first - 0.5) * cell - slack), clamped(low_ + (last + 1.5) * cell + slack)};
  }

  FOVEAL_PORTABLE Taps taps(int32_t pixel) const {
    const T from_low = T(pixel) + T(0.5) - low_;
    const auto stencil =
        AxisStencil<T, 2>::around({from_low / (size_ / cells_) - T(0.5), at_low_ + per_pixel_ * from_low}, cells_);
    Taps taps{{int32_t(stencil.index[0]), int32_t(stencil.index[1])}, {}};
    stencil.weights(order_ > 0 ? 1 : 0, taps.weights);
    for (int k = 0; k < 2; ++k) taps.weights[k] = taps.cells[k] < 0 ? 0 : taps.weights[k];
    return taps;
  }

 private:
  T low_, size_, cells_;
  T at_low_ = 0, per_pixel_ = 0;  // a and b in the position's derivative, a + b * (pixel - low)
  int order_ = 0;
};

/// All boxes of a call, differentiated along `order` directions. By the product rule that is a sum of separable
/// *terms*, one for each assignment of the directions to the two axes.
template <typename T>
struct PastedBoxes {
  FOVEAL_PORTABLE uint32_t terms() const { return 1U << order; }

  /// The initial value of a box's output pixels: 0, or NaN if the box is not finite.
  FOVEAL_PORTABLE T initial(int64_t box) const { return nan_unless_finite(boxes + 4 * box, 4); }

  /// Axis 0 is x. A non-finite box gets an axis with no taps.
  FOVEAL_PORTABLE PasteAxis<T> axis(int64_t box, int axis, uint32_t term) const {
    PasteAxis<T> own(boxes[4 * box + axis] + initial(box), boxes[4 * box + 2 + axis], axis == 0 ? cells[0] : cells[1]);
    for (int index = 0; index < order; ++index) {
      const T* speeds = directions + 4 * (index * count + box);
      if (int(term >> index & 1) == axis) own.move(speeds[axis], speeds[2 + axis]);
    }
    return own;
  }

  const T *boxes, *directions;
  int64_t count;
  int order;
  int32_t cells[2];
};

}  // namespace foveal::geometry
