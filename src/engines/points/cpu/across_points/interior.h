// The *interior* batches of a run, whose taps are all in bounds. They are the common case, and need no masks.
//
// Each pass first weighs all batches, and then takes a few planes at a time, in a loop that is bound by its loads.
// Pixels stay in the order in which they were loaded, as *pieces* of a window's row. The weights are zipped to match,
// so only the sums are ever unzipped.
//
// A linear or nearest batch at the map's *edge* joins them too: its windows are moved inside, and the cells that are no
// taps weigh zero. That is exact unless such a weight meets a value that is not finite. So a backward pass checks the
// samples' gradient first, and a gather checks its results afterwards. A batch that fails takes the masked loops.
#pragma once

#include <bitset>
#include <span>
#include <utility>

#include "core/cpu/gathers.h"
#include "engines/points/cpu/across_points/thin_maps.h"
#include "engines/points/cpu/taps/run_points.h"
#include "engines/points/cpu/taps/windows.h"

namespace foveal::cpu::FOVEAL_ISA {

/// Some channels of a run's image or samples, or of a band of the image's gradient. The stride is in bytes.
struct Planes {
  char* at(int64_t channel) const { return data + channel * stride; }

  char* data;
  int64_t stride, channels;
  int64_t ahead;  // the prefetch distance, in bytes
};

/// Chooses and weighs the batches that interior_reads.h and interior_scatter.h work on.
template <typename T, int kRank, int kWidth>
class InteriorPlan {
 public:
  using Layout = WindowLayout<T, kRank, kWidth>;
  static constexpr int kMostBatches = Run::kMaxPoints / kLanes<T>;
  using BatchBits = std::bitset<kMostBatches>;

  static constexpr int kRows = Layout::kRows, kTaps = kRows * kWidth;
  /// See for_each_few().
  static constexpr int kMostPlanes = kRows == 2 && sizeof(T) == 4 ? 3 : 1;
  static constexpr bool kTakesThinMaps = kMostPlanes == kThinChannels;
  static constexpr bool kTakesEdges = kWidth <= 2;

  struct Axis {
    FOVEAL_INLINE void weights(int order, Vec<T>* out) const {
      geometry::AxisStencil<Vec<T>, kWidth>{{}, fraction, derivative, is_spline}.weights(order, out);
    }

    Vec<T> fraction, derivative;
    [[no_unique_address]] decltype(geometry::AxisStencil<Vec<T>, kWidth>::is_spline) is_spline = false;
  };

  struct Stencil : geometry::Stencil<Vec<T>, kRank, kWidth, Axis> {
    FOVEAL_INLINE Vec<T> initial() const { return Vec<T>(0); }
  };

  struct Batch {
    /// Zeroes the lanes in which a cell of an edge batch is no tap.
    FOVEAL_INLINE Vec<T> masked(Vec<T> value, int tap) const {
      FOVEAL_UNROLL
      for (int axis = 0; axis < kRank; ++axis) value = value & load<T>(has[axis][Stencil::step(tap, axis)]);
      return value;
    }

    alignas(sizeof(Vec<T>)) T taps[kTaps][kLanes<T>];  // zipped: the weights, or a contraction's dot products
    T fractions[kRank][kLanes<T>], derivatives[kRank][kLanes<T>];
    T gradients[kMostPlanes][kLanes<T>];  // a copy, which needs no registers for its addresses
    int32_t corners[kLanes<T>], band_corners[kLanes<T>];
    int64_t first;
    bool is_edge;
    alignas(sizeof(Vec<T>)) T has[kRank][kWidth][kLanes<T>];  // as in WindowAxis::place(), at the edge only
  };

  /// Whether it can read or write a map of type T that has this layout.
  static bool takes(const Layout& layout, bool is_thin) {
    return layout.is_small && (layout.has_dense_rows || (kTakesThinMaps && is_thin));
  }

  InteriorPlan(const PointsJob& job, RunPoints<T, kRank, kWidth>& points, const Layout& layout,
               const Layout& band_layout)
      : points(points), layout(layout), band_layout(band_layout), job_(job) {}

  /// Returns which of the run's batches it takes. `gradient` is that of the samples, or has no channels if the pass
  /// reads none. A last, partial batch is moved back, to overlap the one before it.
  __attribute__((noinline)) FOVEAL_FLATTEN BatchBits plan(const T (&last_start)[kRank], const Planes& gradient,
                                                          bool scatters) {
    const Layout map = layout, band = band_layout;
    const bool takes_edges = kTakesEdges && job_.options.padding != geometry::Padding::kCircular;
    const bool is_backward = job_.is_backward, skips_off_map = !job_.contracts;
    const int64_t last = points.count() - kLanes<T>;
    const int64_t batches =
        takes_edges && last >= 0 ? divide_up(points.count(), kLanes<T>) : points.count() / kLanes<T>;
    Vec<T> extents[kRank], last_starts[kRank];
    for (int axis = 0; axis < kRank; ++axis) extents[axis] = T(job_.extent(axis)), last_starts[axis] = last_start[axis];
    return with_constant_options<kWidth>(job_.options, [&](const Interpolation options) __attribute__((always_inline)) {
      BatchBits taken;
      Batch* next = batches_;
      int edges = 0, off_map = 0;
      for (int64_t index = 0; index < batches; ++index) {
        const int64_t first = std::min(index * kLanes<T>, last);
        Vec<T> starts[kRank], fractions[kRank], derivatives[kRank], is_inside;  // GCC would copy a struct by halves
        FOVEAL_UNROLL
        for (int axis = 0; axis < kRank; ++axis) {
          const Vec<T> coordinate = load<T>(points.coordinates(axis) + first);
          const auto taps = interior_stencil<kRank, kWidth>(options, coordinate, extents[axis]);
          starts[axis] = taps.index[0], fractions[axis] = taps.fraction, derivatives[axis] = taps.derivative;
          const Vec<T> fits = (starts[axis] >= Vec<T>(0)) & (starts[axis] <= last_starts[axis]);
          is_inside = axis == 0 ? fits : is_inside & fits;
        }
        // A scatter gives the overlapping points no weight, as it does to the edge's spare cells.
        const bool is_edge = !all_true(is_inside) || (is_backward && first != index * kLanes<T>);
        if (is_edge) [[unlikely]] {
          if ((!takes_edges && options.padding != geometry::Padding::kZeros) || !are_numbers(fractions)) continue;
          if (skips_off_map && lie_off_map(starts, extents)) {
            taken[index] = true;
            off_map_[off_map++] = int(first);
            continue;
          }
          if (!takes_edges || !are_finite(gradient, first)) continue;
          FOVEAL_UNROLL
          for (int axis = 0; axis < kRank; ++axis)
            move_inside(starts[axis], fractions[axis], derivatives[axis], last_starts[axis], next->has[axis]);
          edges_[edges++] = next;
        }
        taken[index] = true;
        FOVEAL_UNROLL
        for (int axis = 0; axis < kRank && kWidth > 1; ++axis)
          store(next->fractions[axis], fractions[axis]), store(next->derivatives[axis], derivatives[axis]);
        map.find_near_corners(starts, next->corners);
        if (scatters) band.find_near_corners(starts, next->band_corners);
        next->is_edge = is_edge;
        next++->first = first;
      }
      end_ = next, edge_count_ = edges, off_map_count_ = off_map;
      return taken;
    });
  }

  FOVEAL_INLINE Batch* begin() { return batches_; }
  FOVEAL_INLINE Batch* end() { return end_; }
  FOVEAL_INLINE std::span<Batch* const> edges() const { return {edges_, size_t(edge_count_)}; }
  /// The first points of the batches that were taken and have no taps at all. No loop visits them.
  FOVEAL_INLINE std::span<const int> off_map() const { return {off_map_, size_t(off_map_count_)}; }

  FOVEAL_INLINE Stencil stencil_of(const Batch& batch) const {
    Stencil stencil;
    for (int axis = 0; axis < kRank && kWidth > 1; ++axis)
      stencil.axes[axis] = {load<T>(batch.fractions[axis]), load<T>(batch.derivatives[axis]),
                            kWidth == 4 && job_.options.is_spline};
    return stencil;
  }

  /// Zips each kLength weights of a point together.
  template <int kLength>
  FOVEAL_INLINE void weigh() {
    for (Batch* batch = batches_; batch != end_; ++batch) {
      typename Stencil::Weights weights;
      points.weigh(stencil_of(*batch), batch->first, -1, weights);
      if (kTakesEdges && batch->is_edge) [[unlikely]] {
        const T repeated = job_.is_backward ? T(-batch->first & (kLanes<T> - 1)) : 0;
        const Vec<T> counts = Vec<T>::arange(T(0), T(1)) >= Vec<T>(repeated);
        FOVEAL_UNROLL
        for (int tap = 0; tap < kTaps; ++tap) weights[tap] = batch->masked(weights[tap] & counts, tap);
      }
      FOVEAL_UNROLL
      for (int tap = 0; tap < kTaps; tap += kLength) {
        Vec<T> own[kLength];
        for (int k = 0; k < kLength; ++k) own[k] = weights[tap + k];
        zip(own);
        for (int k = 0; k < kLength; ++k) store(batch->taps[tap + k], own[k]);
      }
    }
  }

  /// Calls `visit.operator()<planes, is thin>(map, first channel)` for a few planes at a time, which then share the
  /// loads of corners and weights. Each row of each plane needs a register for its address. In a thin map, the pairs of
  /// a window's row stand in for the planes.
  template <typename Visit>
  FOVEAL_INLINE static void for_each_few(const Planes& map, const Layout& layout, const Visit& visit) {
    if constexpr (kTakesThinMaps) {
      if (!layout.has_dense_rows) {
        const Planes pairs{map.data, kWidth * sizeof(T), map.channels, map.ahead};
        return map.channels == 2 ? visit.template operator()<2, true>(pairs, 0)
                                 : visit.template operator()<3, true>(pairs, 0);
      }
    }
    if constexpr (kMostPlanes == 3) {
      for_each_few_planes(map.channels,
                          [&]<int kPlanes>(int64_t first) { visit.template operator()<kPlanes, false>(map, first); });
    } else {
      for (int64_t channel = 0; channel < map.channels; ++channel) visit.template operator()<1, false>(map, channel);
    }
  }

  /// Whether a batch's values are finite in all planes.
  FOVEAL_INLINE static bool are_finite(const Planes& values, int64_t first) {
    Vec<T> bits(0);  // of zeros and NaNs
    for (int64_t channel = 0; channel < values.channels; ++channel) {
      const Vec<T> own = load<T>(reinterpret_cast<const T*>(values.at(channel)) + first);
      bits = bits | geometry::nan_unless_finite(&own, 1);
    }
    return all_true(bits == Vec<T>(0));
  }

  RunPoints<T, kRank, kWidth>& points;
  const Layout &layout, &band_layout;

 private:
  FOVEAL_INLINE static bool are_numbers(const Vec<T> (&fractions)[kRank]) {
    Vec<T> sum = fractions[0];
    for (int axis = 1; axis < kRank; ++axis) sum = sum + fractions[axis];
    return all_true(sum < Vec<T>(INFINITY));
  }

  FOVEAL_INLINE static bool lie_off_map(const Vec<T> (&starts)[kRank], const Vec<T> (&extents)[kRank]) {
    Vec<T> misses(0);
    FOVEAL_UNROLL
    for (int axis = 0; axis < kRank; ++axis)
      misses = misses | (starts[axis] <= Vec<T>(-kWidth)) | (starts[axis] >= extents[axis]);
    return all_true(misses);
  }

  FOVEAL_INLINE static void move_inside(Vec<T>& start, Vec<T>& fraction, Vec<T>& derivative, Vec<T> last_start,
                                        T (&masks)[kWidth][kLanes<T>]) {
    if constexpr (kTakesEdges) {
      WindowAxis<T, kWidth> window{fraction, derivative, {}};
      Vec<T> has[kWidth];
      start = window.move_inside(start, last_start, has), fraction = window.fraction, derivative = window.derivative;
      for (int cell = 0; cell < kWidth; ++cell) store(masks[cell], has[cell]);
    }
  }

  Batch batches_[kMostBatches];
  Batch *end_ = batches_, *edges_[kMostBatches];
  int off_map_[kMostBatches];
  int edge_count_ = 0, off_map_count_ = 0;
  const PointsJob& job_;
};

}  // namespace foveal::cpu::FOVEAL_ISA
