#pragma once

#include "core/cuda/variants.h"
#include "geometry/interpolation.h"

namespace foveal::cuda {

/// The base offset and the strides of one image in a map. The spatial strides start with x.
template <typename Offset, int kRank>
struct Place {
  Offset origin, channel_stride, strides[kRank];
};

/// For a view of shape (N, C, [D,] H, W).
template <int kRank, typename Offset>
FOVEAL_PORTABLE Place<Offset, kRank> place_in(const View& map, Offset image, Offset first_channel = 0) {
  Place<Offset, kRank> place{
      image * Offset(map.stride[0]) + first_channel * Offset(map.stride[1]), Offset(map.stride[1]), {}};
  FOVEAL_DEVICE_UNROLL
  for (int axis = 0; axis < kRank; ++axis) place.strides[axis] = Offset(map.stride[kRank + 1 - axis]);
  return place;
}

/// Reads one point's directions from a tensor. `along_x` points to the first direction's x, or is null if there are
/// none.
template <typename Variant>
struct StoredDirections {
  using Real = typename Variant::Real;

  FOVEAL_PORTABLE static StoredDirections at(const View& all, int64_t offset, int64_t axis_stride) {
    if (Variant::kIsLean || all.data == nullptr) return {nullptr, 0, 0, 0};
    return {all.as<Real>() + offset, all.size[0], all.stride[0], axis_stride};
  }

  FOVEAL_PORTABLE Real operator()(int64_t index, int axis) const {
    return along_x[index * stride + axis * axis_stride];
  }
  FOVEAL_PORTABLE bool is_projected() const { return false; }

  const Real* along_x;
  int64_t order, stride, axis_stride;
};

/// The taps of one point. Indices and weights are computed once, and reused for every pack of channels.
template <typename Variant, int kRank, int kWidth, typename Directions = StoredDirections<Variant>>
class PointTaps {
 public:
  using Real = typename Variant::Real;
  using Offset = typename Variant::Offset;
  using Values = typename Variant::Values;
  using Stencil = geometry::Stencil<Real, kRank, kWidth>;
  using Weights = typename Stencil::Weights;
  using Where = Place<Offset, kRank>;

  /// Every weight is multiplied by `factor`.
  FOVEAL_PORTABLE PointTaps(const Stencil& stencil, const Directions& directions, Real factor = 1)
      : stencil_(stencil), directions_(directions) {
    FOVEAL_DEVICE_UNROLL
    for (int axis = 0; axis < kRank; ++axis) {
      FOVEAL_DEVICE_UNROLL
      for (int k = 0; k < kWidth; ++k) pixels_[axis][k] = int32_t(stencil.axes[axis].index[k]);
    }
    weigh(-1, weights_);
    for_each_tap([&](int tap) { weights_[tap] = exists(tap) ? factor * weights_[tap] : Real(0); });
  }

  FOVEAL_PORTABLE Real initial() const { return stencil_.initial(); }

  FOVEAL_PORTABLE void gather(const View& map, const Where& place, Offset channel, int count, Values& sums) const {
    for_each_tap([&](int tap) { sums.add_times(weights_[tap], read(map, place, tap, channel, count)); });
  }

  FOVEAL_PORTABLE void scatter(const Sums& sums, const Where& place, Offset channel, int count,
                               const Values& samples) const {
    for_each_tap([&](int tap) {
      if (!exists(tap)) return;
      Variant::add(sums, offset_of(place, tap, channel), place.channel_stride, count, samples.times(weights_[tap]));
    });
  }

  /// Accumulates each tap's dot product of pixel and sample over the channels.
  FOVEAL_PORTABLE void contract(const View& map, const Where& place, Offset channel, int count, const Values& samples,
                                Weights& products) const {
    for_each_tap([&](int tap) {
      const Real sum = samples.dot(read(map, place, tap, channel, count), products[tap]);
      if (exists(tap)) products[tap] = sum;
    });
  }

  /// Turns those dot products into the derivative for one coordinate, or for the factor if `axis` is -1.
  FOVEAL_PORTABLE Real derivative(int axis, const Weights& products) const {
    Weights weights;
    weigh(axis, weights);
    Real sum = initial();
    for_each_tap([&](int tap) { sum = std::fma(weights[tap], products[tap], sum); });
    return sum;
  }

  /// The total weight of the out-of-bounds taps, which multiplies the fill. It is differentiated for `axis` unless that
  /// is -1.
  FOVEAL_PORTABLE Real out_of_bounds_weight(int axis) const {
    Weights weights;
    weigh(axis, weights);
    return stencil_.out_of_bounds_weight(weights, Real(directions_.order == 0 && axis < 0 ? 1 : 0));
  }

  /// Whether no tap is out of bounds.
  FOVEAL_PORTABLE bool is_inside() const {
    int32_t signs = 0;
    FOVEAL_DEVICE_UNROLL
    for (int i = 0; i < kRank * kWidth; ++i) signs |= pixels_[i / kWidth][i % kWidth];
    return signs >= 0;
  }

  /// A tap's offset, or -1 if it is out of bounds.
  FOVEAL_PORTABLE Offset offset_or_none(const Where& place, int tap, Offset channel) const {
    return exists(tap) ? offset_of(place, tap, channel) : -1;
  }

  FOVEAL_PORTABLE Real weight(int tap) const { return weights_[tap]; }

 private:
  template <typename Visit>
  FOVEAL_PORTABLE static void for_each_tap(const Visit& visit) {
    if constexpr (Variant::kIsLean || Stencil::kTaps <= 8) {
      FOVEAL_DEVICE_UNROLL
      for (int tap = 0; tap < Stencil::kTaps; ++tap) visit(tap);
    } else {
      FOVEAL_DEVICE_LOOP
      for (int tap = 0; tap < Stencil::kTaps; ++tap) visit(tap);
    }
  }

  FOVEAL_PORTABLE void weigh(int last_axis, Weights& weights) const {
    if constexpr (Variant::kIsLean || Stencil::kTaps <= 8) {
      stencil_.weights(Variant::kIsLean ? 0 : directions_.order, directions_, last_axis, weights,
                       directions_.is_projected());
    } else {
      weigh_out_of_line(last_axis, weights);
    }
  }

  /// Not inlined, because the higher derivatives of a cubic stencil take a lot of code.
  C10_HOST_DEVICE C10_NOINLINE void weigh_out_of_line(int last_axis, Weights& weights) const {
    stencil_.weights(directions_.order, directions_, last_axis, weights, directions_.is_projected());
  }

  FOVEAL_PORTABLE bool exists(int tap) const {
    int32_t signs = 0;
    FOVEAL_DEVICE_UNROLL
    for (int axis = 0; axis < kRank; ++axis) signs |= pixels_[axis][Stencil::step(tap, axis)];
    return signs >= 0;
  }

  FOVEAL_PORTABLE Offset offset_of(const Where& place, int tap, Offset channel) const {
    Offset offset = place.origin + channel * (Variant::kVectors ? 1 : place.channel_stride);
    FOVEAL_DEVICE_UNROLL
    for (int axis = 0; axis < kRank; ++axis) offset += pixels_[axis][Stencil::step(tap, axis)] * place.strides[axis];
    return offset;
  }

  FOVEAL_PORTABLE Values read(const View& map, const Where& place, int tap, Offset channel, int count) const {
    return Variant::read(map, offset_of(place, tap, channel), place.channel_stride, exists(tap) ? count : 0);
  }

  Stencil stencil_;
  Directions directions_;
  int32_t pixels_[kRank][kWidth];  // -1 if out of bounds
  Weights weights_;
};

}  // namespace foveal::cuda
