// The sampling points of roi_align. A bin's weights are separable, so a box needs only one list of taps per axis.
#pragma once

#include "geometry/roi.h"

namespace foveal::geometry {

/// One axis of one box: the taps of each bin, or their derivative with respect to the box's two edges.
template <typename T>
class AlignAxis {
 public:
  /// Only adaptive sampling gives a bin more samples than this. Such a bin skips straight to those on the map.
  static constexpr int32_t kMaxSamplingRatio = 1024;

  FOVEAL_PORTABLE AlignAxis(T low_edge, T high_edge, T scale, int64_t bins, int32_t extent, int32_t sampling_ratio,
                            bool aligned)
      : scale_(scale), bins_(bins), extent_(extent) {
    const T shift = aligned ? T(0.5) : T(0);
    start_ = low_edge * scale - shift;
    const T size = (high_edge * scale - shift) - start_;
    is_size_clamped_ = !aligned && size < 1;
    bin_size_ = (is_size_clamped_ ? T(1) : size) / T(bins);
    samples_ = sampling_ratio > 0 ? T(sampling_ratio) : std::ceil(bin_size_);
  }

  /// The jvp for these tangents of the two edges, with the number of samples held fixed.
  FOVEAL_PORTABLE AlignAxis moving(T low_tangent, T high_tangent) const {
    AlignAxis axis = *this;
    axis.is_derivative_ = true;
    axis.start_tangent_ = low_tangent * scale_;
    axis.size_tangent_ = is_size_clamped_ ? T(0) : (high_tangent - low_tangent) * scale_;
    return axis;
  }

  FOVEAL_PORTABLE int64_t bins() const { return bins_; }

  /// Calls `visit(Tap)` once for each pixel that the bin reads, in rising order. The weights include the averaging.
  /// Returns how many samples it looked at.
  template <typename Visit>
  FOVEAL_PORTABLE int64_t for_each_tap(int64_t bin, const Visit& visit) const {
    if (!(samples_ >= 1)) return 0;
    int64_t visited = 0;
    // Merges the taps of successive samples. The last two pixels keep accumulating until a sample moves past them.
    Tap<T> low{-1, 0}, high{-1, 0};
    const auto add_sample = [&](T position, T fraction) {
      ++visited;
      if (!(position >= -1 && position <= T(extent_))) return;
      const Sample sample = interpolate(position, fraction);
      if (sample.index > low.index) {
        if (low.index >= 0) visit(low);
        if (high.index >= 0 && high.index < sample.index) visit(high);
        low = {sample.index, high.index == sample.index ? high.weight : T(0)};
        high = {sample.index + 1 < extent_ ? sample.index + 1 : -1, 0};
      }
      low.weight += sample.low_weight;
      high.weight += sample.high_weight;
    };
    if (samples_ <= kMaxSamplingRatio) {
      for_each_sample(bin, add_sample);
    } else {
      for_each_sample_on_map(bin, add_sample);
    }
    if (low.index >= 0) visit(low);
    if (high.index >= 0) visit(high);
    return visited;
  }

 private:
  struct Sample {
    int32_t index;
    T low_weight, high_weight;
  };

  /// `fraction` is the sample's relative position in the box, from 0 to 1. Derivatives are right-hand ones.
  FOVEAL_PORTABLE Sample interpolate(T position, T fraction) const {
    const T share = 1 / samples_;
    const T on_map = greater(position, T(0));
    const auto index = int32_t(lesser(int64_t(on_map), int64_t(extent_) - 1));
    const bool is_clamped = position < 0 || index == extent_ - 1;
    if (is_derivative_) {
      const T speed = is_clamped ? T(0) : (start_tangent_ + fraction * size_tangent_) * share;
      return {index, -speed, speed};
    }
    const T beyond = is_clamped ? T(0) : on_map - T(index);
    return {index, (1 - beyond) * share, beyond * share};
  }

  /// Do not reorder this arithmetic: its rounding decides on which side of the map's edge a sample falls.
  template <typename Visit>
  FOVEAL_PORTABLE void for_each_sample(int64_t bin, const Visit& visit) const {
    const T bin_start = start_ + T(bin) * bin_size_;
    const T reach = 2 * std::abs(bin_size_) + 2;
    if (bin_start + reach < 0 || bin_start - reach > T(extent_)) return;
    const auto count = int32_t(samples_);
    for (int32_t i = 0; i < count; ++i) {
      const T middle = T(bin_size_ < 0 ? count - 1 - i : i) + T(0.5);
      visit(bin_start + middle * bin_size_ / samples_, is_derivative_ ? (T(bin) + middle / samples_) / T(bins_) : T(0));
    }
  }

  /// For bins that may be far larger than the map. Positions count from the first sample on the map, because offsets
  /// from a distant corner would lose all precision.
  template <typename Visit>
  FOVEAL_PORTABLE void for_each_sample_on_map(int64_t bin, const Visit& visit) const {
    const double samples = samples_;
    const double step = double(bin_size_) / samples;
    const double bin_start = double(start_) + double(bin) * double(bin_size_);
    const double skipped = greater(0.0, std::ceil((-1 - bin_start) / step - 0.5));
    double first = bin_start + (skipped + 0.5) * step;
    if (skipped > 0) first = lesser(greater(first, -1.0), step - 1);
    for (int64_t i = 0; double(i) < samples - skipped && first + double(i) * step <= extent_; ++i) {
      visit(T(first + double(i) * step), T((double(bin) + (skipped + double(i) + 0.5) / samples) / double(bins_)));
    }
  }

  T scale_, start_, bin_size_, samples_;
  T start_tangent_ = 0, size_tangent_ = 0;
  int64_t bins_;
  int32_t extent_;
  bool is_size_clamped_;  // the size was clamped up to one pixel, so its derivative is zero
  bool is_derivative_ = false;
};

/// The z and y axes of a 3D RoI as one axis, over the rows of the flattened volume. Bins are in (z, y) order.
template <typename T>
struct StackedAxis {
  FOVEAL_PORTABLE int64_t bins() const { return z.bins() * y.bins(); }

  template <typename Visit>
  FOVEAL_PORTABLE int64_t for_each_tap(int64_t bin, const Visit& visit) const {
    int64_t samples = 0;
    const int64_t slice = bin / y.bins();
    z.for_each_tap(slice, [&](Tap<T> outer) {
      samples += y.for_each_tap(bin - slice * y.bins(), [&](Tap<T> inner) {
        visit(Tap<T>{outer.index * stacking.slice_step + inner.index * stacking.row_step, outer.weight * inner.weight});
      });
    });
    return samples;
  }

  AlignAxis<T> z, y;
  Stacking stacking;
};

/// All boxes of a call, in two or three dimensions, differentiated along `order` directions. Axis 0 is x.
///
/// Each axis' weights are piecewise linear in its edges, so their second derivative is zero. A mixed derivative is thus
/// a sum of a few separable terms, one for each assignment of the directions to distinct axes. When also
/// differentiating with respect to a corner's coordinate, that coordinate's axis takes no direction.
template <typename T>
struct AlignedBoxes {
  static constexpr int kNoCorner = -1;

  FOVEAL_PORTABLE Roi<T> roi(int64_t box) const { return Roi<T>::at(rois, box, rank); }

  /// With more directions than axes there is one term, which is zero.
  FOVEAL_PORTABLE int terms(bool is_for_corner) const {
    const int axes = is_for_corner ? rank - 1 : rank;
    int count = 1;
    for (int index = 0; index < order && order <= axes; ++index) count *= axes - index;
    return count;
  }

  /// `corner` indexes (x1, y1, [z1,] x2, y2, [z2]), or is kNoCorner.
  FOVEAL_PORTABLE AlignAxis<T> axis(int64_t box, int axis, int64_t bins, int32_t extent, T scale, int term,
                                    int corner) const {
    const int64_t low = box * (1 + 2 * rank) + 1 + axis;
    const AlignAxis<T> at_rest(rois[low], rois[low + rank], scale, bins, extent, sampling_ratio, aligned);
    const int corner_axis = corner < rank ? corner : corner - rank;
    int free_axes = corner == kNoCorner ? rank : rank - 1;
    if (order > free_axes) return at_rest.moving(0, 0);
    if (corner_axis == axis) return at_rest.moving(corner < rank ? 1 : 0, corner < rank ? 0 : 1);
    // `term` is a mixed-radix number. Each digit says which of the remaining axes a direction is assigned to.
    int place = corner != kNoCorner && corner_axis < axis ? axis - 1 : axis;
    for (int index = 0; index < order; ++index, term /= free_axes--) {
      const T* speeds = directions + index * count * (1 + 2 * rank) + low;
      if (term % free_axes == place) return at_rest.moving(speeds[0], speeds[rank]);
      if (term % free_axes < place) --place;
    }
    return at_rest;
  }

  const T* rois;
  const T* directions;
  int64_t count, order;
  int rank;
  int32_t sampling_ratio;
  bool aligned;
};

}  // namespace foveal::geometry
