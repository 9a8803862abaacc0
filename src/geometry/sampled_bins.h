// Where roi_align samples. A bin's weights are a product of one factor for each axis, so a box is two lists of taps.
#pragma once

#include "geometry/roi.h"

namespace foveal::geometry {

/// One axis of one box: the taps of each bin, or their derivative for a motion of the box's two edges.
template <typename T>
class AlignAxis {
 public:
  /// Bins with more samples than this exist only under adaptive sampling, and find the map without visiting them all.
  static constexpr int32_t kMaxSamplingRatio = 1024;

  FOVEAL_PORTABLE AlignAxis(T low_edge, T high_edge, T scale, int64_t bins, int32_t extent, int32_t sampling_ratio,
                            bool aligned)
      : scale_(scale), bins_(bins), extent_(extent) {
    const T shift = aligned ? T(0.5) : T(0);
    start_ = low_edge * scale - shift;
    const T size = (high_edge * scale - shift) - start_;
    is_widened_ = !aligned && size < 1;
    bin_size_ = (is_widened_ ? T(1) : size) / T(bins);
    samples_ = sampling_ratio > 0 ? T(sampling_ratio) : std::ceil(bin_size_);
  }

  /// The derivative when the edges move at these speeds, with the number of samples held fixed.
  FOVEAL_PORTABLE AlignAxis moving(T low_speed, T high_speed) const {
    AlignAxis axis = *this;
    axis.is_moving_ = true;
    axis.start_speed_ = low_speed * scale_;
    axis.size_speed_ = is_widened_ ? T(0) : (high_speed - low_speed) * scale_;
    return axis;
  }

  FOVEAL_PORTABLE int64_t bins() const { return bins_; }

  /// Calls `visit(Tap)` once for each pixel that the bin reads, in rising order. The weights include the averaging.
  /// Returns how many samples it looked at.
  template <typename Visit>
  FOVEAL_PORTABLE int64_t for_each_tap(int64_t bin, const Visit& visit) const {
    if (!(samples_ >= 1)) return 0;
    int64_t visited = 0;
    // Successive samples share pixels, so the last two taps stay open until a sample has passed them.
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

  /// `fraction` is how far along the box the sample lies. Slopes are right-hand derivatives.
  FOVEAL_PORTABLE Sample interpolate(T position, T fraction) const {
    const T share = 1 / samples_;
    const T on_map = greater(position, T(0));
    const auto index = int32_t(lesser(int64_t(on_map), int64_t(extent_) - 1));
    const bool is_clamped = position < 0 || index == extent_ - 1;
    if (is_moving_) {
      const T speed = is_clamped ? T(0) : (start_speed_ + fraction * size_speed_) * share;
      return {index, -speed, speed};
    }
    const T beyond = is_clamped ? T(0) : on_map - T(index);
    return {index, (1 - beyond) * share, beyond * share};
  }

  /// The order of operations is part of the contract: it decides on which side of the map's edge a sample falls.
  template <typename Visit>
  FOVEAL_PORTABLE void for_each_sample(int64_t bin, const Visit& visit) const {
    const T bin_start = start_ + T(bin) * bin_size_;
    const T reach = 2 * std::abs(bin_size_) + 2;
    if (bin_start + reach < 0 || bin_start - reach > T(extent_)) return;
    const auto count = int32_t(samples_);
    for (int32_t i = 0; i < count; ++i) {
      const T middle = T(bin_size_ < 0 ? count - 1 - i : i) + T(0.5);
      visit(bin_start + middle * bin_size_ / samples_, is_moving_ ? (T(bin) + middle / samples_) / T(bins_) : T(0));
    }
  }

  /// For a bin that may be vastly larger than the map. Positions count from the first sample on the map, because a far
  /// corner leaves no digits for them.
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
  T start_speed_ = 0, size_speed_ = 0;
  int64_t bins_;
  int32_t extent_;
  bool is_widened_;  // to one pixel, so that its size does not follow its edges
  bool is_moving_ = false;
};

/// The depth and the height of a cuboid as one axis, over the rows of a stacked volume. Its bins go slice by slice.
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
/// An axis' weights are piecewise linear in its edges, so they can take one derivative and no more. A derivative is
/// thus a sum of a few separable terms: one for each way to hand the directions to different axes. In the derivative
/// for a corner's coordinate, that coordinate's axis takes none of them.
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

  /// `corner` counts the low coordinates, and then the high ones.
  FOVEAL_PORTABLE AlignAxis<T> axis(int64_t box, int axis, int64_t bins, int32_t extent, T scale, int term,
                                    int corner) const {
    const int64_t low = box * (1 + 2 * rank) + 1 + axis;
    const AlignAxis<T> at_rest(rois[low], rois[low + rank], scale, bins, extent, sampling_ratio, aligned);
    const int corner_axis = corner < rank ? corner : corner - rank;
    int free_axes = corner == kNoCorner ? rank : rank - 1;
    if (order > free_axes) return at_rest.moving(0, 0);
    if (corner_axis == axis) return at_rest.moving(corner < rank ? 1 : 0, corner < rank ? 0 : 1);
    // The term's digits say which of the axes that are still free each direction takes.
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
