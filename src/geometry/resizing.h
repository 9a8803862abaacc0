// The taps of a resize along one axis. Positions are rounded as in PyTorch's CPU kernels, whose last bits decide ties.
#pragma once

#include "geometry/interpolation.h"

namespace foveal::geometry {

enum class ResizeMode : uint8_t { kNearest, kNearestExact, kLinear, kCubic, kArea, kSpline, kLabel };

/// The consecutive pixels that one result reads.
struct TapRange {
  int32_t first, count;
};

/// Adds up the weights of a stencil's taps by their pixels, which must lie within kWidth of each other.
template <typename T, int kWidth>
FOVEAL_PORTABLE TapRange merge_taps(const AxisStencil<T, kWidth>& stencil, double* weights) {
  T own[kWidth];
  stencil.weights(0, own);
  int32_t first = INT32_MAX, last = -1;
  for (const T index : stencil.index) {
    if (index >= 0) first = lesser(first, int32_t(index)), last = greater(last, int32_t(index));
  }
  if (last < 0) return {0, 0};
  for (int32_t k = 0; k <= last - first; ++k) weights[k] = 0;
  for (int k = 0; k < kWidth; ++k) {
    if (stencil.index[k] >= 0) weights[int32_t(stencil.index[k]) - first] += own[k];
  }
  return {first, last - first + 1};
}

struct ResizeAxis {
  /// The pixels by which a spline's coefficients go beyond each end.
  static constexpr int kSplineMargin = 2;

  /// Whether each result is the pixel of the same number.
  FOVEAL_PORTABLE bool is_identity() const {
    if (from != to || mode == ResizeMode::kSpline) return false;
    if (mode == ResizeMode::kCubic) return antialias || is_picture;
    return mode > ResizeMode::kNearestExact || factor <= 0 || (mode == ResizeMode::kNearest && is_pixelwise);
  }

  /// An upper bound on a result's taps.
  int32_t most_taps() const {
    if (is_identity() || mode <= ResizeMode::kNearestExact) return 1;
    if (mode == ResizeMode::kArea) return int32_t(lesser<int64_t>(int64_t{from} / to + 2, from));
    const int width = mode == ResizeMode::kCubic || mode == ResizeMode::kSpline ? 4 : 2;
    return antialias ? int32_t(lesser(width * greater(step<double>(), 1.0) * 1.000001 + 2, double(from))) : width;
  }

  /// Writes the weights of result `i`.
  FOVEAL_PORTABLE TapRange taps(int32_t i, double* weights) const {
    weights[0] = 1;
    if (is_identity()) return {i, 1};
    if (mode <= ResizeMode::kNearestExact) return {nearest(i), 1};
    if (mode == ResizeMode::kArea) {
      const auto first = int32_t(int64_t{i} * from / to), end = int32_t((int64_t{i + 1} * from + to - 1) / to);
      for (int32_t k = 0; k < end - first; ++k) weights[k] = 1.0 / (end - first);
      return {first, end - first};
    }
    if (is_wide || is_picture || from >= 1 << 24)
      return antialias ? widened<double>(i, weights) : plain<double>(i, weights);
    return antialias ? widened<float>(i, weights) : plain<float>(i, weights);
  }

  /// For labels it is that of kNearestExact, or with aligned corners the closest.
  FOVEAL_PORTABLE int32_t nearest(int32_t i) const {
    if (align_corners) return int32_t(round_down(exact_position(i) + 0.5));
    if (mode == ResizeMode::kNearest && is_pixelwise && to == 2 * int64_t{from}) return i / 2;
    const double place = is_wide && !is_pixelwise ? nearest_place<double>(i) : nearest_place<float>(i);
    return int32_t(lesser(double(float(place)), double(from - 1)));
  }

  int32_t from, to;  // the sizes
  ResizeMode mode;
  bool align_corners = false, antialias = false;
  double factor = 0;                         // interpolate's scale_factor, or 0 if the sizes give the step
  bool is_wide = false, is_picture = false;  // whether the pixels are float64, or integers
  bool is_pixelwise = false;  // whether PyTorch would take its channels-last kernel, which rounds otherwise
  bool fuses = true;          // whether PyTorch's kernels have a fused multiply-add here

 private:
  template <typename T>
  FOVEAL_PORTABLE T step() const {
    if (align_corners) return to > 1 ? T(from - 1) / T(to - 1) : T(0);
    return factor > 0 ? T(1 / factor) : T(from) / T(to);
  }

  template <typename T>
  FOVEAL_PORTABLE T position(int32_t i) const {
    if (align_corners) return step<T>() * T(i);
    return fuses ? multiply_add(step<T>(), T(i) + T(0.5), T(-0.5)) : step<T>() * (T(i) + T(0.5)) - T(0.5);
  }

  /// With one rounding, so that a point midway between two pixels is exactly there.
  FOVEAL_PORTABLE double exact_position(int32_t i) const {
    if (align_corners) return to > 1 ? double(i) * (from - 1) / (to - 1) : 0;
    return ((2.0 * i + 1) * from - to) / (2.0 * to);
  }

  template <typename T>
  FOVEAL_PORTABLE double nearest_place(int32_t i) const {
    if (mode == ResizeMode::kNearest) return step<T>() * T(i);
    return is_pixelwise ? (i + 0.5) * step<T>() : greater(position<T>(i), T(0)) + 0.5;
  }

  template <typename T>
  FOVEAL_PORTABLE TapRange plain(int32_t i, double* weights) const {
    const double last = from - 1;
    const auto clamped = [&](double index) { return greater(lesser(index, last), 0.0); };
    if (mode == ResizeMode::kSpline) {
      auto stencil = AxisStencil<double, 4>::unbounded({exact_position(i) + kSplineMargin, 1});
      stencil.is_spline = true;
      return merge_taps(stencil, weights);
    }
    const double place = mode == ResizeMode::kLabel ? exact_position(i) : double(position<T>(i));
    if (mode == ResizeMode::kCubic)
      return merge_taps(AxisStencil<double, 4>::around({place, 1}, from, clamped), weights);
    return merge_taps(AxisStencil<double, 2>::around({clamped(place), 1}, from, clamped), weights);
  }

  /// The filter grows with the step. Its taps off the map are dropped, and the others scaled to a sum of 1.
  template <typename T>
  FOVEAL_PORTABLE TapRange widened(int32_t i, double* weights) const {
    const bool is_cubic = mode == ResizeMode::kCubic;
    const T stretch = greater(step<T>(), T(1)), reach = stretch * T(is_cubic ? 2 : 1),
            centre = T(step<T>() * (i + 0.5));
    const auto edge = [&](T place) { return int32_t(greater(lesser(double(place) + 0.5, double(from)), 0.0)); };
    const int32_t first = edge(centre - reach), count = edge(centre + reach) - first;
    const double inverse = 1 / double(stretch);
    double total = 0;
    for (int32_t k = 0; k < count; ++k) {
      const double x = magnitude((first + k + 0.5 - centre) * inverse), rest = greater(2 - x, 0.0);
      // Keys' kernel with A = -0.5, as in Pillow.
      const double cubic = x < 1 ? (1.5 * x - 2.5) * x * x + 1 : 0.5 * rest * rest * (1 - x);
      total += weights[k] = is_cubic ? cubic : greater(1 - x, 0.0);
    }
    for (int32_t k = 0; k < count && total != 0; ++k) weights[k] /= total;
    return {lesser(first, from - 1), count};
  }
};

}  // namespace foveal::geometry
