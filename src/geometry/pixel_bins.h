// The bins of roi_pool and ps_roi_pool. The RoI's corners are rounded, so each bin is a range of whole pixels.
#pragma once

#include "geometry/roi.h"

namespace foveal::geometry {

/// The pixels in [begin, end).
struct Span {
  FOVEAL_PORTABLE bool empty() const { return end <= begin; }

  int32_t begin, end;
};

template <typename T>
class PoolAxis {
 public:
  /// roi_pool includes the pixel at the high edge.
  FOVEAL_PORTABLE static PoolAxis for_maximum(T low_edge, T high_edge, T scale, int64_t bins, int32_t extent) {
    return {std::round(low_edge * scale), double(std::round(high_edge * scale)) + 1, bins, extent};
  }

  /// ps_roi_pool does not, and never reads the map's last pixel.
  FOVEAL_PORTABLE static PoolAxis for_average(T low_edge, T high_edge, T scale, int64_t bins, int32_t extent) {
    return {std::round(low_edge * scale), std::round(high_edge * scale), bins, extent - 1};
  }

  FOVEAL_PORTABLE int64_t bins() const { return bins_; }

  FOVEAL_PORTABLE Span span(int64_t bin) const {
    return {clamped(start_ + std::floor(edge(bin))), clamped(start_ + std::ceil(edge(bin + 1)))};
  }

  /// The taps of the bin's average. Returns their number.
  template <typename Visit>
  FOVEAL_PORTABLE int64_t for_each_tap(int64_t bin, const Visit& visit) const {
    const Span pixels = span(bin);
    const T weight = 1 / T(pixels.end - pixels.begin);
    for (int32_t index = pixels.begin; index < pixels.end; ++index) visit(Tap<T>{index, weight});
    return greater(pixels.end - pixels.begin, 0);
  }

 private:
  FOVEAL_PORTABLE PoolAxis(double start, double end, int64_t bins, int32_t limit)
      : start_(start), size_(greater(1.0, end - start)), bins_(bins), limit_(limit) {}

  /// Bin edges are rounded in T, because trained models depend on that rounding: exact arithmetic differs, for example
  /// for 57 pixels in 7 bins. Only sizes of 2^31 or more, which T may not represent, are divided in double.
  FOVEAL_PORTABLE double edge(int64_t bin) const {
    return size_ < 0x1p31 ? double(T(bin) * (T(size_) / T(bins_))) : double(bin) * (size_ / double(bins_));
  }

  FOVEAL_PORTABLE int32_t clamped(double position) const {
    return int32_t(lesser(double(limit_), greater(0.0, position)));
  }

  double start_, size_;
  int64_t bins_;
  int32_t limit_;
};

template <typename T>
FOVEAL_PORTABLE Separable<PoolAxis<T>> maximum_bins(const Roi<T>& roi, const MapShape<T>& map, int64_t rows,
                                                    int64_t columns) {
  return {PoolAxis<T>::for_maximum(roi.y1, roi.y2, map.scale, rows, map.height),
          PoolAxis<T>::for_maximum(roi.x1, roi.x2, map.scale, columns, map.width)};
}

template <typename T>
FOVEAL_PORTABLE Separable<PoolAxis<T>> average_bins(const Roi<T>& roi, const MapShape<T>& map, int64_t rows,
                                                    int64_t columns) {
  return {PoolAxis<T>::for_average(roi.y1, roi.y2, map.scale, rows, map.height),
          PoolAxis<T>::for_average(roi.x1, roi.x2, map.scale, columns, map.width)};
}

/// mmcv's roi_pool leaves the corners as they are, and rounds each bin outwards.
template <typename T>
struct UnroundedPoolAxis {
  FOVEAL_PORTABLE Span span(int64_t bin) const {
    if (!(bin_size > 0)) return {0, 0};
    return {clamped(std::floor(T(bin) * bin_size + start)), clamped(std::ceil(T(bin + 1) * bin_size + start))};
  }

  FOVEAL_PORTABLE int32_t clamped(T position) const {
    return position > 0 ? int32_t(lesser(double(extent), double(position))) : 0;
  }

  T start, bin_size;
  int32_t extent;
};

template <typename T>
FOVEAL_PORTABLE Separable<UnroundedPoolAxis<T>> unrounded_bins(const Roi<T>& roi, const MapShape<T>& map, int64_t rows,
                                                               int64_t columns) {
  const auto axis = [&](T low_edge, T high_edge, int64_t bins, int32_t extent) {
    const T start = low_edge * map.scale;
    return UnroundedPoolAxis<T>{start, ((high_edge + 1) * map.scale - start) / T(bins), extent};
  };
  return {axis(roi.y1, roi.y2, rows, map.height), axis(roi.x1, roi.x2, columns, map.width)};
}

/// The initial value of the max reduction, -FLT_MAX in every dtype. It is the result if the bin holds nothing greater.
inline constexpr float kMaxPoolInit = -3.40282347e+38F;

template <typename T>
struct Maximum {
  T value;
  int64_t pixel;  // y * width + x, or -1 if none was chosen
};

/// The max and argmax of `pixel(y, x)`. Ties go to the first in row-major order, and NaN is skipped.
template <typename T, typename Pixel>
FOVEAL_PORTABLE Maximum<T> find_maximum(Span rows, Span columns, int64_t width, const Pixel& pixel) {
  if (rows.empty() || columns.empty()) return {0, -1};
  // Not a Maximum, whose value GCC would move to an integer register and back for each pixel.
  T highest = kMaxPoolInit;
  int64_t chosen = -1;
  for (int64_t y = rows.begin; y < rows.end; ++y) {
    for (int64_t x = columns.begin; x < columns.end; ++x) {
      const T value = pixel(y, x), last = highest;
      highest = value > last ? value : last;
      chosen = highest > last ? y * width + x : chosen;
    }
  }
  return {highest, chosen};
}

}  // namespace foveal::geometry
